-- Made anew for each connection, so they are no part of the archive's format.

-- Every image that lies somewhere. One whose file was overwritten is kept out of sight if it has labels.
CREATE TEMP VIEW lineage AS
SELECT images.id AS image, images.file, files.series, series.study, studies.patient
FROM images
JOIN files ON files.id = images.file
JOIN series ON series.id = files.series
JOIN studies ON studies.id = series.study
WHERE EXISTS (SELECT 1 FROM locations WHERE locations.file = images.file);

CREATE TEMP VIEW owners AS
SELECT image, patient, false AS is_stated FROM lineage WHERE patient IS NOT NULL
UNION ALL
SELECT image, stated_patients.patient, true FROM stated_patients JOIN lineage USING (image);

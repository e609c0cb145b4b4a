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

-- All that is said of each image. For each field, the claims at the least distance hold.
CREATE TEMP VIEW claims AS
SELECT image, field, 0 AS distance, value FROM lineage JOIN labels ON level = 'image' AND target = image
UNION ALL
SELECT image, field, 1, value FROM lineage JOIN labels ON level = 'series' AND target = series
UNION ALL
SELECT image, field, 2, value FROM lineage JOIN labels ON level = 'study' AND target = study
UNION ALL
SELECT image, field, 3, value FROM lineage JOIN labels ON level = 'patient' AND target = patient
UNION ALL
SELECT image, field, 3, value FROM stated_patients JOIN lineage USING (image)
JOIN labels ON level = 'patient' AND target = stated_patients.patient
UNION ALL
SELECT image, 'modality', 4, modality FROM lineage JOIN series ON series.id = series WHERE modality != ''
UNION ALL
SELECT image, 'body_part', 4, body_part FROM lineage JOIN series ON series.id = series WHERE body_part != ''
UNION ALL
SELECT image, 'study_date', 4, date FROM lineage JOIN studies ON studies.id = study WHERE date != '';

-- All that is said of each image. For each field, the claims at the least distance hold.
-- With cross joins it starts from the images, so that a few cost little; with plain ones it may start
-- from a field's labels.
SELECT image, field, 0 AS distance, value FROM lineage {join} labels ON level = 'image' AND target = image
UNION ALL
SELECT image, field, 1, value FROM lineage {join} labels ON level = 'series' AND target = series
UNION ALL
SELECT image, field, 2, value FROM lineage {join} labels ON level = 'study' AND target = study
UNION ALL
SELECT image, field, 3, value FROM lineage {join} labels ON level = 'patient' AND target = patient
UNION ALL
SELECT image, field, 3, value FROM lineage {join} stated_patients USING (image)
{join} labels ON level = 'patient' AND target = stated_patients.patient
UNION ALL
SELECT image, 'modality', 4, modality FROM lineage JOIN series ON series.id = series WHERE modality != ''
UNION ALL
SELECT image, 'body_part', 4, body_part FROM lineage JOIN series ON series.id = series WHERE body_part != ''
UNION ALL
SELECT image, 'study_date', 4, date FROM lineage JOIN studies ON studies.id = study WHERE date != ''

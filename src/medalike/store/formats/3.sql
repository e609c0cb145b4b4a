-- Format 3. An older archive is read as it is, with empty stand-ins for the tables that it lacks.

-- Patients

-- Several people may have one id and issuer, so the table is made again without its UNIQUE constraint.
PRAGMA defer_foreign_keys = ON;
CREATE TEMP TABLE former_patients AS SELECT * FROM patients;
DROP TABLE patients;
CREATE TABLE patients (id INTEGER PRIMARY KEY, key BLOB NOT NULL, issuer BLOB NOT NULL);
INSERT INTO patients SELECT * FROM former_patients;
DROP TABLE former_patients;
CREATE INDEX patients_by_key ON patients (key, issuer);

-- What headers say of a patient, as keyed hashes. store/identity.py explains the columns.
CREATE TABLE identities (
    id INTEGER PRIMARY KEY,
    patient INTEGER NOT NULL REFERENCES patients ON DELETE CASCADE,
    block BLOB NOT NULL,
    traits TEXT NOT NULL,
    form INTEGER NOT NULL
);
CREATE INDEX identities_by_patient ON identities (patient);
CREATE INDEX identities_by_block ON identities (block);
CREATE INDEX doubtful_identities ON identities (patient) WHERE form != 0;

CREATE TABLE file_identities (
    file INTEGER PRIMARY KEY REFERENCES files ON DELETE CASCADE,
    identity INTEGER NOT NULL REFERENCES identities ON DELETE CASCADE
);
CREATE INDEX files_by_identity ON file_identities (identity);

-- The files that were indexed before identities were kept, until `index` has read their headers.
CREATE TABLE unread_headers (file INTEGER PRIMARY KEY REFERENCES files ON DELETE CASCADE);
INSERT INTO unread_headers SELECT files.id FROM files JOIN series ON series.id = series
JOIN studies ON studies.id = study WHERE patient IS NOT NULL;

-- Labels

-- One run of a table or of labels from folders, or one edit. `labels.origin` names it as '#' and its id.
CREATE TABLE label_changes (
    id INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    origin TEXT NOT NULL,  -- 'table', 'folders', 'split', or where an edit or a decision was made
    rank INTEGER NOT NULL,  -- its id; for an unchanged table that reaches new images, that of its first run
    edited INTEGER,  -- the image of an edit, or the first of a selection
    name TEXT,  -- of a table's file, without its folder, until anything is forgotten
    path BLOB,  -- a keyed hash, by which the table or the split is known again
    digest BLOB,  -- a keyed hash of its content and options, until anything is forgotten
    follows INTEGER,  -- the last run of the same table, or of the one that it is a copy of
    size INTEGER NOT NULL,  -- how many values it gave
    made INTEGER NOT NULL,  -- how many of those were new statements
    undone TEXT  -- when
);
CREATE INDEX label_changes_by_path ON label_changes (path) WHERE path IS NOT NULL;
CREATE INDEX label_changes_by_follows ON label_changes (follows) WHERE follows IS NOT NULL;

-- Every statement about a field that has more to its past than `labels` shows; see ingest/statements.py.
-- The level may also be 'stated', for the past of `stated_patients`. The value '' stands for none.
CREATE TABLE label_history (
    level TEXT NOT NULL,
    target INTEGER NOT NULL,
    field TEXT NOT NULL,
    origin TEXT NOT NULL,
    value TEXT NOT NULL,
    rank INTEGER NOT NULL,
    PRIMARY KEY (level, target, field, origin, value)
) WITHOUT ROWID;
CREATE TRIGGER image_history AFTER DELETE ON images
BEGIN DELETE FROM label_history WHERE level IN ('image', 'stated') AND target = old.id; END;
CREATE TRIGGER series_history AFTER DELETE ON series
BEGIN DELETE FROM label_history WHERE level = 'series' AND target = old.id; END;
CREATE TRIGGER study_history AFTER DELETE ON studies
BEGIN DELETE FROM label_history WHERE level = 'study' AND target = old.id; END;
CREATE TRIGGER patient_history AFTER DELETE ON patients
BEGIN DELETE FROM label_history WHERE level = 'patient' AND target = old.id; END;
DROP INDEX labels_carried;

-- Copies

-- The images that each decision about an audit's findings named; see store/decisions.py.
CREATE TABLE decisions (
    change INTEGER NOT NULL,  -- in label_changes
    image INTEGER NOT NULL REFERENCES images ON DELETE CASCADE,
    verdict TEXT NOT NULL,
    is_first INTEGER NOT NULL,  -- the one to keep, or to separate from the others
    labels TEXT NOT NULL,  -- those that were vouched for, as a JSON array
    PRIMARY KEY (change, image)
) WITHOUT ROWID;
CREATE INDEX decisions_by_image ON decisions (image);

-- Reports

-- The text of a report file, as it was at that size and time. The file is also a skipped location.
CREATE TABLE reports (
    id INTEGER PRIMARY KEY,
    path BLOB NOT NULL UNIQUE,
    size INTEGER NOT NULL,
    modified INTEGER NOT NULL,
    text TEXT NOT NULL
);

-- The studies, or the single files, that a report is about. It goes with the first of them to go.
CREATE TABLE report_links (
    report INTEGER NOT NULL REFERENCES reports ON DELETE CASCADE,
    study INTEGER REFERENCES studies ON DELETE CASCADE,
    file INTEGER REFERENCES files ON DELETE CASCADE
);
CREATE INDEX report_links_by_report ON report_links (report);
CREATE INDEX report_links_by_study ON report_links (study);
CREATE INDEX report_links_by_file ON report_links (file);
CREATE TRIGGER unlinked_report AFTER DELETE ON report_links
BEGIN DELETE FROM reports WHERE id = old.report; END;

-- Pruning

-- Folders inside a source that were seen on another device than their parent, as keyed hashes.
CREATE TABLE mount_points (folder BLOB PRIMARY KEY) WITHOUT ROWID;

-- The studies that a run over a PACS had finished before it stopped, as keyed hashes.
CREATE TABLE pacs_checkpoints (scope BLOB NOT NULL, study BLOB NOT NULL, PRIMARY KEY (scope, study)) WITHOUT ROWID;

-- Drawing

-- Files that were stored by older rules of reading, until `index` has read them again.
CREATE TABLE unchecked_files (file INTEGER PRIMARY KEY REFERENCES files ON DELETE CASCADE);

-- Images that were drawn anew under the same id. The salt tells a fit that their embeddings have changed.
CREATE TABLE redrawn (image INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, salt INTEGER NOT NULL);

-- What sets an image apart from others at its position, such as its b-value and echo time: a JSON array.
CREATE TABLE contrasts (image INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, contrast TEXT NOT NULL);

-- Studies

-- What a file's header says of its patient and its slices. What is unknown is null.
CREATE TABLE file_details (
    file INTEGER PRIMARY KEY REFERENCES files ON DELETE CASCADE,
    age INTEGER,  -- completed years at the study; 90 stands for any age over 89
    sex TEXT,
    plane TEXT,
    manufacturer TEXT,
    technique TEXT,  -- an MR weighting or a CT kernel
    is_enhanced INTEGER
);

-- Kinds of image

-- store/kinds.py explains these.
CREATE TABLE kinds (
    id INTEGER PRIMARY KEY,
    found TEXT NOT NULL UNIQUE,  -- the name from a header, a table or pixels
    name TEXT NOT NULL,  -- the same, until a user renames it
    made_from TEXT  -- if pixels found it, the folder or the diagnoses in its name, as a JSON array
);

CREATE TABLE image_kinds (
    image INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE,
    kind INTEGER NOT NULL REFERENCES kinds
);
CREATE INDEX images_by_kind ON image_kinds (kind);

-- The journal

-- The fields whose values changed when this revision gave way to the next, if nothing else did.
CREATE TABLE changed_fields (revision TEXT NOT NULL, field TEXT NOT NULL, PRIMARY KEY (revision, field)) WITHOUT ROWID;

CREATE TRIGGER last_change AFTER DELETE ON changes
WHEN NOT EXISTS (SELECT 1 FROM changes WHERE revision = old.revision)
BEGIN
    DELETE FROM changed_fields WHERE revision = old.revision;
END;

-- Large images

-- store/perceptual_hashes.py explains these.
CREATE TABLE perceptual_hashes (
    image INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE,
    key BLOB NOT NULL,
    coefficients BLOB NOT NULL,
    is_exact INTEGER NOT NULL
);
CREATE INDEX perceptual_hashes_by_key ON perceptual_hashes (key);
INSERT INTO settings SELECT 'forgotten by pixel hash', 'yes' WHERE EXISTS (SELECT 1 FROM forgotten);

-- Adapting

-- store/adaptations.py explains these.
CREATE TABLE adaptations (
    id INTEGER PRIMARY KEY,
    is_active INTEGER NOT NULL UNIQUE,  -- the other is still being trained
    token TEXT NOT NULL,  -- random; it names what is derived from the weights
    tuner TEXT NOT NULL,
    diagnoses TEXT NOT NULL,  -- a JSON array
    examples BLOB NOT NULL,  -- a hash of the training images, with their labels and folds
    time TEXT NOT NULL
);

CREATE TABLE adapted_networks (
    adaptation INTEGER NOT NULL REFERENCES adaptations ON DELETE CASCADE,
    fold INTEGER NOT NULL,
    progress REAL NOT NULL,
    weights BLOB NOT NULL,
    PRIMARY KEY (adaptation, fold)
);

CREATE TABLE adapted_images (
    image INTEGER NOT NULL REFERENCES images ON DELETE CASCADE,
    adaptation INTEGER NOT NULL REFERENCES adaptations ON DELETE CASCADE,
    fold INTEGER NOT NULL,
    is_trained INTEGER NOT NULL,
    logits BLOB,
    PRIMARY KEY (image, adaptation)
) WITHOUT ROWID;

-- Weights never outlive an image that shaped them, however that is deleted.
CREATE TRIGGER trained_image AFTER DELETE ON adapted_images
WHEN old.is_trained AND EXISTS (SELECT 1 FROM adaptations WHERE id = old.adaptation)
BEGIN
    INSERT INTO settings SELECT 'adaptation lost', 'yes' FROM adaptations WHERE id = old.adaptation AND is_active;
    DELETE FROM adaptations WHERE id = old.adaptation;
END;

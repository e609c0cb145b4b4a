-- Format 1, which each later file alters. Paths are bytes, since a file name need not be valid text.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE sources (root BLOB PRIMARY KEY) WITHOUT ROWID;

-- The parts of each PACS that were asked for. The problem says why one is incomplete.
CREATE TABLE pacs_scopes (
    root TEXT NOT NULL,
    modalities TEXT NOT NULL,
    since TEXT NOT NULL,
    until TEXT NOT NULL,
    problem TEXT,
    PRIMARY KEY (root, modalities, since, until)
) WITHOUT ROWID;

-- A place where a file was seen, or its URL in a PACS. A null size means that it is to be tried again.
CREATE TABLE locations (
    path BLOB PRIMARY KEY,
    size INTEGER,
    modified INTEGER,
    file INTEGER REFERENCES files,
    skipped TEXT
) WITHOUT ROWID;
CREATE INDEX locations_by_file ON locations (file);

-- Both columns are keyed hashes.
CREATE TABLE patients (id INTEGER PRIMARY KEY, key BLOB NOT NULL, issuer BLOB NOT NULL, UNIQUE (key, issuer));

-- A file whose header names no study or series has its own, with an empty uid.
CREATE TABLE studies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    patient INTEGER REFERENCES patients,
    uid TEXT NOT NULL,
    accession BLOB,  -- a keyed hash
    date TEXT NOT NULL
);
CREATE INDEX studies_by_patient ON studies (patient) WHERE patient IS NOT NULL;
CREATE INDEX studies_by_uid ON studies (uid);
CREATE INDEX studies_by_accession ON studies (accession) WHERE accession IS NOT NULL;

CREATE TABLE series (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    study INTEGER NOT NULL REFERENCES studies,
    uid TEXT NOT NULL,
    modality TEXT NOT NULL,
    body_part TEXT NOT NULL,
    description TEXT NOT NULL
);
CREATE INDEX series_by_study ON series (study);
CREATE INDEX series_by_uid ON series (uid);

CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,  -- SHA-256
    series INTEGER NOT NULL REFERENCES series,
    frame_count INTEGER NOT NULL,
    instance_number INTEGER,
    is_scout INTEGER NOT NULL
);
CREATE INDEX files_by_series ON files (series);

-- A file that was overwritten, and what took its place. Forgetting the later one takes the earlier along.
CREATE TABLE overwrites (
    earlier INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    later INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    PRIMARY KEY (later, earlier)
) WITHOUT ROWID;
CREATE INDEX overwrites_by_earlier ON overwrites (earlier);

CREATE TABLE images (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    public_id TEXT NOT NULL UNIQUE,
    file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    frame INTEGER NOT NULL,
    width INTEGER NOT NULL,
    height INTEGER NOT NULL,
    position REAL,  -- millimetres along the slice normal
    pixel_hash BLOB NOT NULL,
    is_generic INTEGER NOT NULL,  -- blank, or a scanner's screen: equal pixels say nothing of the patient
    is_hounsfield INTEGER NOT NULL
);
CREATE INDEX images_by_file ON images (file);
CREATE INDEX images_by_pixels ON images (pixel_hash);

-- The patients that label tables give to images, besides the one in the header.
CREATE TABLE stated_patients (
    image INTEGER NOT NULL REFERENCES images ON DELETE CASCADE,
    patient INTEGER NOT NULL REFERENCES patients,
    PRIMARY KEY (image, patient)
) WITHOUT ROWID;
CREATE INDEX stated_patients_by_patient ON stated_patients (patient);

-- The field is 'label', 'notes' or a kept column. What is unknown has no row.
CREATE TABLE labels (
    level TEXT NOT NULL CHECK (level IN ('image', 'series', 'study', 'patient')),
    target INTEGER NOT NULL,
    field TEXT NOT NULL,
    value TEXT NOT NULL,
    origin TEXT NOT NULL,
    UNIQUE (level, target, field, value)
);
CREATE INDEX labels_by_field ON labels (field, level);

-- The rival values that the copies of one file were given for a field, which was therefore not set.
CREATE TABLE disputes (
    image INTEGER NOT NULL REFERENCES images ON DELETE CASCADE,
    field TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (image, field, value)
) WITHOUT ROWID;

-- One descriptor's vectors.
CREATE TABLE spaces (
    id INTEGER PRIMARY KEY,
    fingerprint TEXT NOT NULL UNIQUE,
    precision TEXT NOT NULL,
    method TEXT NOT NULL,
    encoder TEXT,
    revision TEXT NOT NULL
);

CREATE TABLE vectors (
    id INTEGER PRIMARY KEY,
    image INTEGER NOT NULL REFERENCES images ON DELETE CASCADE,
    space INTEGER NOT NULL REFERENCES spaces,
    vector BLOB NOT NULL,
    UNIQUE (image, space)
);

-- The encoder's patch tokens, apart from the vectors so that those can be read quickly.
CREATE TABLE patches (id INTEGER PRIMARY KEY REFERENCES vectors ON DELETE CASCADE, code BLOB NOT NULL);

-- The scale is preview pixels for each of the image's own.
CREATE TABLE previews (
    image INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE,
    scale REAL NOT NULL,
    jpeg BLOB NOT NULL
);

-- Keyed hashes by which `index` knows what was forgotten. They have no kind, order or date.
CREATE TABLE forgotten (token BLOB PRIMARY KEY) WITHOUT ROWID;

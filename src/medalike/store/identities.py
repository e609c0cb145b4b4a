"""Patient ids and accession numbers, which are stored only as keyed hashes."""

import hmac
import re

from medalike.store.database import Database

_PLACEHOLDER = re.compile(
    r"(anon(ym(ous|i[sz]ed|e)?)?|unknown|none|null|nil|na|removed|redacted|deidentified|noid|x{3,})?(patient)?(id)?"
)


def names_nobody(identifier: str) -> bool:
    """Whether this is blank, or what anonymisers write for everyone."""
    return bool(_PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", identifier.casefold())))


def from_header(identifier: str) -> str:
    """Scanners also fill in zeros for want of an id, whereas a table may well count patients from 0."""
    return "" if names_nobody(identifier) or not identifier.strip("0 ") else identifier


def hashed(database: Database, kind: str, identifier: str) -> bytes:
    message = f"{kind}:{identifier.strip()}".encode(errors="surrogatepass")
    return hmac.digest(database.secret, message, "sha256")[:16]


def patient_row(database: Database, issuer: str, patient_id: str) -> int | None:
    """Adds the patient if they are new."""
    if names_nobody(patient_id):
        return None
    key = hashed(database, "patient", patient_id), hashed(database, "issuer", issuer)
    database.execute("INSERT OR IGNORE INTO patients (key, issuer) VALUES (?, ?)", *key)
    return int(database.value("SELECT id FROM patients WHERE key = ? AND issuer = ?", *key))

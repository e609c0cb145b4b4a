"""How to reach a PACS. It all comes from the environment, and none of it is stored."""

import os
import ssl
from dataclasses import dataclass, field
from typing import Self

from medalike.errors import SourceError
from medalike.sources.addresses import is_ae_title, pacs_root


@dataclass(frozen=True, kw_only=True)
class Settings:
    user: str = field(repr=False)
    password: str = field(repr=False)
    token: str = field(repr=False)
    ae_title: str
    authorities: str | None
    """A PEM file of the authorities to trust, in place of the usual ones."""
    certificate: str | None
    """A PEM file with this client's certificate and key."""
    patience: int
    """For how many seconds a server that has gone away is waited for."""

    @classmethod
    def from_environment(cls) -> Self:
        ae_title, patience, token = _get("AE") or "MEDALIKE", _get("PATIENCE") or "120", _get("TOKEN").strip()
        if not is_ae_title(ae_title):
            raise SourceError("MEDALIKE_PACS_AE is no AE title; give it 1 to 16 ASCII characters.")
        if not patience.isdecimal():
            raise SourceError("MEDALIKE_PACS_PATIENCE is not a whole number; give it in seconds.")
        if not (token.isascii() and token.isprintable()):
            raise SourceError("MEDALIKE_PACS_TOKEN holds characters that no token has; copy it again.")
        settings = cls(
            user=_get("USER"),
            password=_get("PASSWORD"),
            token=token,
            ae_title=ae_title,
            authorities=_get("CA") or None,
            certificate=_get("CERTIFICATE") or None,
            patience=int(patience),
        )
        if settings.authorities or settings.certificate:
            settings.tls()
        return settings

    def tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.authorities)
            if self.certificate:
                context.load_cert_chain(self.certificate, password="")
        except OSError:
            raise SourceError(
                "MEDALIKE_PACS_CA or MEDALIKE_PACS_CERTIFICATE cannot be read; name PEM files, the second "
                "with both the certificate and its unencrypted key."
            ) from None
        return context


def approved_roots() -> set[str]:
    """The servers that `index` may contact without their being named in the command."""
    return set(map(pacs_root, os.environ.get("MEDALIKE_PACS", "").split()))


def _get(name: str) -> str:
    return os.environ.get(f"MEDALIKE_PACS_{name}", "")

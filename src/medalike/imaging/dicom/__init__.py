"""DICOM, through pydicom. Import this package only once a file is known to need it."""

from medalike.imaging.dicom.reader import DicomReader

__all__ = ["DicomReader"]

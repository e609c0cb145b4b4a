"""`Archive`, the public face of medalike. Operations load on first use, so that a search starts fast."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypeVar, Unpack

from medalike.arrays import Picture
from medalike.encoders import download_encoder
from medalike.errors import MethodError, QueryError
from medalike.imaging import Window
from medalike.models.resolving import EncoderChoice, MethodChoice, OwnEncoder, default_names, resolve_method
from medalike.queries.given import QueryLike, name_of, names_of
from medalike.queries.request import Request, SearchOptions
from medalike.records import (
    Adaptation,
    Answer,
    Case,
    CheckReport,
    Cohort,
    CohortEntry,
    Derivation,
    Duplicates,
    Erasure,
    ExportReport,
    FailedQuery,
    IndexReport,
    Kind,
    LabelChange,
    LabelStatement,
    OnProgress,
    Relocation,
    SeriesSlice,
    Skipped,
    Status,
    Suggestion,
    Unit,
    Verdict,
    ignore_progress,
)
from medalike.store import Database, scrubbing
from medalike.store.cache.derived import rebuilding
from medalike.store.read import cohorts, lookup
from medalike.store.read.filters import Where

if TYPE_CHECKING:
    from medalike.audit.records import Audit, SplitReport
    from medalike.encoders.imported import VectorsLike
    from medalike.evaluation.protocol import EvaluationOptions
    from medalike.evaluation.records import Evaluation
    from medalike.indexing.importing import Paths
    from medalike.labels import LabelReport, TableLike, TableOptions
    from medalike.maps.image_map import ImageMap
    from medalike.models.fitted import FitCache
    from medalike.queries.explaining import Explanation
    from medalike.queries.viewing import SeriesFrame, StoredView

PathLike = str | os.PathLike[str]
_Item = TypeVar("_Item")


class Archive:
    """A folder that holds indexed images, their labels and their embeddings.

    Get one from `Archive.open`, and use it as a context manager. Threads may share it. Every failure that
    a user can mend is raised as a `medalike.MedalikeError`, whose message names the cause and the cure; any
    call raises its subclass `ArchiveError` if the folder cannot be used, or another command is writing to it.

    The examples here assume a folder `scans` with three patients' slices, a table `diagnoses.csv` that
    gives two of them a cyst and one a mass, and a fourth patient's `query.dcm`. In those of the methods,
    `archive` is open and holds the three slices.

    Example:
        >>> with Archive.open("cases", create=True) as cases:
        ...     report = cases.index("scans", labels="diagnoses.csv")
        ...     answer = cases.search("query.dcm", k=2)
        >>> report.images, len(answer.hits)
        (3, 2)
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cohorts = cohorts.CohortCache(database)

    @cached_property
    def _fits(self) -> "FitCache":
        from medalike.models.fitted import FitCache

        fits: FitCache = vars(self).setdefault("_fits", FitCache(self._database))  # threads may race here
        return fits

    def _stored_image(self, image_id: str) -> int:
        from medalike.queries.linking import stored_image

        return stored_image(self._database, image_id)

    @classmethod
    def open(cls, folder: PathLike, *, create: bool = False) -> Self:
        """Open an archive. If an erasure in it is unfinished, that is logged as a warning.

        Args:
            folder: Where the archive lies.
            create: Make an empty one if there is none.

        Raises:
            ArchiveError: There is no archive there, or it is damaged or of a later format.
        """
        database = Database(Path(folder).expanduser(), create=create)
        if scrubbing.is_pending(database):
            logging.getLogger(__name__).warning(scrubbing.UNFINISHED)
        return cls(database)

    def close(self) -> None:
        """Close the archive's connections, and free its models."""
        if "_fits" in vars(self):
            self._fits.clear()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def index(
        self,
        *sources: PathLike,
        labels: "TableLike | None" = None,
        table: "TableOptions | None" = None,
        labels_from_folders: bool = False,
        method: MethodChoice | Sequence[MethodChoice] | None = None,
        encoder: PathLike | OwnEncoder | None = None,
        embeddings: "VectorsLike | None" = None,
        paths: "Paths | None" = None,
        workers: int | None = None,
        scheduler: PathLike | None = None,
        device: str = "cpu",
        retry_skipped: bool = False,
        include_forgotten: bool = False,
        modality: str | Sequence[str] | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        viewer_url: str | None = None,
        prune: bool = False,
        on_progress: OnProgress = ignore_progress,
    ) -> IndexReport:
        """Add what is new or changed in the sources, apply labels, and fit the search.

        Args:
            *sources: Folders, files or PACS URLs. With none, those that were indexed before.
            labels: A CSV, TSV or XLSX table of labels, or a pandas DataFrame.
            table: How to read that table.
            labels_from_folders: Take each image's label from the name of its folder instead.
            method: One method or several. By default all of the archive's are kept up to date.
            encoder: An encoder's name, folder or ONNX file, or a function. By default the archive's own.
            embeddings: Vectors that were computed elsewhere, as a .npy file or an array with a row for each
                image. They become the encoder `imported:NAME`, named by `encoder` or after their file.
            paths: A table or a list of their images' paths, in the same order. By default `labels`.
            workers: The number of worker processes. By default one for each core, up to 8.
            scheduler: A Dask scheduler's address or file. Its cluster then reads in place of `workers`.
            device: "cpu", or "cuda" or "cuda:N" to run the encoder on a GPU, in float32.
            retry_skipped: Read again the files that were skipped before.
            include_forgotten: Bring back what `forget` erased.
            modality: Fetch only these modalities from a PACS.
            since: Fetch only studies from this day on.
            until: Fetch only studies up to this day.
            viewer_url: A template for links to the site's viewer.
            prune: Drop the files that are no longer in the sources, and leave no trace of their images.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            Counts of what was stored, unchanged, skipped and missing, with any messages.

        Raises:
            IncompleteError: A PACS gave less than was asked, or pruning was refused. The rest is stored.
            SourceError: A source cannot be read.
            TableError: The table was refused.
            MethodError: The method or encoder is unknown or cannot be loaded.
            DeviceError: The GPU cannot be used.
            ClusterError: The cluster cannot be used.

        Example:
            >>> archive.index("scans").unchanged
            3
        """
        from medalike.indexing.importing import Import
        from medalike.indexing.pipeline import IndexOptions, gpu_for, index
        from medalike.labels import read_table
        from medalike.sources.addresses import QueryFilter

        imported = Import.read(embeddings, paths, labels, table, encoder)
        options = IndexOptions(
            sources=sources,
            query_filter=QueryFilter.parse(_several(modality), since, until),
            viewer_url=viewer_url,
            prune=prune,
            table=None if labels is None else read_table(labels, table),
            labels_from_folders=labels_from_folders,
            methods=_listed(method),
            encoder=imported.encoder if imported else _encoder(encoder),
            imported=imported,
            workers=workers,
            scheduler=_text(scheduler),
            gpu=gpu_for(device, _text(scheduler)),
            retry_skipped=retry_skipped,
            include_forgotten=include_forgotten,
            on_progress=on_progress,
        )
        return index(self._database, options)

    def label(
        self,
        labels: "TableLike",
        table: "TableOptions | None" = None,
        *,
        dry_run: bool = False,
        on_progress: OnProgress = ignore_progress,
    ) -> "LabelReport":
        """Set labels, patients, notes and kept fields from a table, without reading an image.

        Args:
            labels: A CSV, TSV or XLSX table, or a pandas DataFrame.
            table: How to read it.
            dry_run: Only report what would match.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            What matched, each problem with its row, and how many corrections disagree with the table.

        Raises:
            TableError: The table was refused, and nothing was changed.

        Example:
            >>> report = archive.label("diagnoses.csv")
            >>> archive.status().labels
            {'cyst': 2, 'mass': 1}
        """
        from medalike.indexing.labelling import label
        from medalike.labels import read_table

        return label(self._database, read_table(labels, table), on_progress, dry_run=dry_run)

    def derive_labels(
        self,
        findings: str | Sequence[str],
        *,
        otherwise: str = "no listed finding",
        dry_run: bool = False,
        on_progress: OnProgress = ignore_progress,
    ) -> Derivation:
        """Label the cases with those of the findings that their notes and reports affirm.

        The labels are marked as derived. They replace all that were derived before, and never a person's.

        Args:
            findings: Each is a name, or "LABEL=WORDS|WORDS" to give a label its wordings.
            otherwise: The label for a report that neither affirms nor suspects any of them; "" for none.
            dry_run: Only report what the labels would be.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            Each case with its labels and the sentences behind them, and the totals.

        Raises:
            QueryError: A finding names nothing, or the archive holds no reports.

        Example:
            >>> _ = Path("scans/0.txt").write_text("Small cyst. No haemorrhage.")
            >>> _ = archive.index()
            >>> [case] = archive.derive_labels(["cyst", "hemorrhage"], dry_run=True).cases
            >>> case.labels, case.mentions["hemorrhage"]
            (['cyst'], Mention(sentence='No haemorrhage.', assertion='negated'))
        """
        from medalike.indexing.deriving import derive

        return derive(self._database, _several(findings), otherwise, on_progress, dry_run=dry_run)

    def lexicon(self) -> str:
        """Return the archive's additions to the triggers, headings and synonyms, as TOML, or ""."""
        from medalike.store.read.text import LEXICON_SETTING

        with self._database.reading():
            return self._database.setting(LEXICON_SETTING) or ""

    def set_lexicon(self, additions: str) -> None:
        """Set the archive's additions to the triggers, headings and synonyms by which reports are read.

        Args:
            additions: TOML in the shape of the built-in lexicon, in place of earlier additions; "" for none.

        Raises:
            TableError: The text is malformed, and nothing was changed.

        Example:
            >>> archive.set_lexicon('negated.before = ["kein", "keine"]')
        """
        from medalike.indexing.deriving import set_lexicon

        set_lexicon(self._database, additions)

    def set_labels(
        self,
        image_id: str,
        labels: str | Sequence[str],
        *,
        origin: str = "python",
        method: MethodChoice | None = None,
        fit: bool = True,
    ) -> Case:
        """Replace one image's own labels, and fit the search to them.

        The correction stands until something newer is said of the image. A table's unchanged row is not.

        Args:
            image_id: The image's id.
            labels: One label or several. With none, those of its series, study or patient apply again.
            origin: Recorded as where the labels came from.
            method: The method to fit now. By default the archive's own.
            fit: False leaves the fitting to `prepare` or the next search, and so returns at once.

        Returns:
            The image, as it is now.

        Raises:
            UnknownImageError: No stored image has this id.

        Example:
            >>> case = archive.cohort(where="label=mass").entries[0].case
            >>> archive.set_labels(case.id, ["mass", "scar"]).labels
            ['mass', 'scar']
        """
        from medalike.indexing.labelling import set_field

        set_field(self._database, image_id, "label", _several(labels), origin, method, fit=fit)
        return self.case(image_id)

    def edit_labels(
        self,
        image_id: str,
        *,
        add: str | Sequence[str] = (),
        remove: str | Sequence[str] = (),
        origin: str = "python",
        method: MethodChoice | None = None,
        fit: bool = True,
    ) -> Case:
        """Add or remove single labels of one image, and keep its others, whoever gave them.

        Args:
            image_id: The image's id.
            add: One label or several.
            remove: One label or several. If none is left, those of its series, study or patient apply.
            origin: Recorded as where the labels came from.
            method: The method to fit now. By default the archive's own.
            fit: False leaves the fitting to `prepare` or the next search, and so returns at once.

        Returns:
            The image, as it is now.

        Raises:
            UnknownImageError: No stored image has this id.
            QueryError: A label to add is a word such as "unknown", which means none.

        Example:
            >>> case = archive.cohort(where="label=mass").entries[0].case
            >>> archive.edit_labels(case.id, add="edema", remove="scar").labels
            ['edema', 'mass']
        """
        from medalike.indexing.labelling import edit_labels

        edit_labels(self._database, image_id, _several(add), _several(remove), origin, method, fit=fit)
        return self.case(image_id)

    def label_images(
        self,
        image_ids: str | Iterable[str],
        labels: str | Sequence[str],
        *,
        by: Unit = "image",
        origin: str = "python",
        method: MethodChoice | None = None,
        fit: bool = True,
    ) -> LabelChange:
        """Replace the labels of a selection of images, as one change that `undo` takes back.

        Args:
            image_ids: The ids of the selected images.
            labels: One label or several. With none, those of a broader level apply again.
            by: Label the images themselves, or the whole of their series, studies or patients. Where an
                image's patient is not known, its study is labelled.
            origin: Recorded as where the labels came from. Give "suggestion" to accept one of `suggest`.
            method: The method to fit now. By default the archive's own.
            fit: False leaves the fitting to `prepare` or the next search, and so returns at once.

        Returns:
            The change, with its number and how many images, series, studies or patients it labelled.

        Raises:
            UnknownImageError: No stored image has one of the ids, and nothing was changed.
            QueryError: No image is given, or a label is a word such as "unknown", which means none.

        Example:
            >>> cysts = [entry.case.id for entry in archive.cohort(where="label=cyst").entries]
            >>> archive.label_images(cysts, "abscess", by="patient").count
            2
        """
        from medalike.indexing.labelling import label_images

        return label_images(
            self._database, _several(image_ids), _several(labels), by, origin, method, fit=fit
        )

    def suggest(
        self,
        k: int = 10,
        *,
        by: Unit = "series",
        where: Where | None = None,
        skip: str | Iterable[str] = (),
        method: MethodChoice | None = None,
        on_progress: OnProgress = ignore_progress,
    ) -> list[Suggestion]:
        """Find the unlabelled cases whose labels would teach the most, each with its likely label.

        It needs no label to start from. Later calls follow new labels without fitting the search again.

        Args:
            k: How many, up to 1,000.
            by: Whether a case is an image, a series, a study or a patient. A lone image is its own series.
            where: Choose only among the images that meet these conditions, as `search` takes them.
            skip: Ids of images whose cases are not to be chosen.
            method: Whose features to use. By default the archive's own method's.
            on_progress: Called with a `Progress` if the search has to be fitted first.

        Returns:
            The cases, the most useful first. There are fewer if no others are left without a label.

        Raises:
            QueryError: An option is wrong.
            MethodError: The method is unknown or cannot be loaded.

        Example:
            >>> _ = archive.label_images(archive.cohort(where="label=cyst").entries[0].case.id, [])
            >>> [case] = archive.suggest()
            >>> sorted(case.choices)
            ['cyst', 'mass']
            >>> _ = archive.label_images(case.id, case.likely_labels, by=case.by, origin="suggestion")
            >>> archive.case(case.id).labels_suggested
            True
        """
        from medalike.suggesting.run import suggest

        skipped = _several(skip)
        return self._fits.use(
            lambda: resolve_method(self._database, method, None),
            lambda fitted: suggest(self._database, fitted, k, by, where, skipped),
            on_progress,
            lag_from=0,
        )

    def history(self, image_id: str) -> list[LabelStatement]:
        """Return every label, note and kept value that an image was ever given, the newest first.

        Args:
            image_id: The image's id.

        Raises:
            UnknownImageError: No stored image has this id.

        Example:
            >>> case = archive.cohort(where="label=cyst").entries[0].case
            >>> [(each.values, each.table, each.in_effect) for each in archive.history(case.id)]
            [(['cyst'], 'diagnoses.csv', True)]
        """
        from medalike.store.ingest import history

        with self._database.reading():
            return history.of_image(self._database, self._stored_image(image_id))

    def changes(self, limit: int | None = None) -> list[LabelChange]:
        """Return the tables and edits that changed the labels, the newest first.

        Args:
            limit: The most to return. By default all.
        """
        from medalike.store.ingest import history

        with self._database.reading():
            return history.changes(self._database, limit)

    def undo(
        self, change: int | None = None, *, method: MethodChoice | None = None, fit: bool = True
    ) -> LabelChange:
        """Undo a table or an edit. What it replaced applies again, and whatever was said since stays.

        Args:
            change: Its id, from `changes` or `history`. By default the last one that is not undone.
            method: The method to fit now. By default the archive's own.
            fit: False leaves the fitting to `prepare` or the next search, and so returns at once.

        Returns:
            The change that was undone.

        Raises:
            QueryError: There is no such change, or it is undone already.

        Example:
            >>> case = archive.cohort(where="label=cyst").entries[0].case
            >>> _ = archive.set_labels(case.id, "abscess")
            >>> archive.undo().values, archive.case(case.id).labels
            ({'label': ['abscess']}, ['cyst'])
        """
        from medalike.indexing.labelling import undo

        return undo(self._database, change, method, fit=fit)

    def kinds(self) -> list[Kind]:
        """Return the kinds of image that the archive holds, the largest first."""
        from medalike.store.read.kinds import summaries

        with self._database.reading():
            return summaries(self._database)

    def set_kind(
        self, image_id: str, kind: str | None, *, origin: str = "python", method: MethodChoice | None = None
    ) -> Case:
        """Correct the kind of one image and the rest of its series, and fit the search to it.

        Args:
            image_id: The image's id.
            kind: A kind of the archive, or a new one. None takes back an earlier correction.
            origin: Recorded as where the correction came from.
            method: The method to fit now. By default the archive's own.

        Returns:
            The image, as it is now.

        Raises:
            UnknownImageError: No stored image has this id.
            QueryError: The name is empty or too long.

        Example:
            >>> archive.set_kind(archive.cohort().entries[0].case.id, "localizer").kind
            'localizer'
        """
        from medalike.indexing.kinds import set_kind

        set_kind(self._database, image_id, kind, origin, method)
        return self.case(image_id)

    def rename_kind(self, old: str, new: str, *, method: MethodChoice | None = None) -> list[Kind]:
        """Rename a kind of image, or merge it into another. Images that join it later get the new name too.

        Args:
            old: Its name now.
            new: Any name. If another kind has it, the two become one.
            method: The method to fit now. By default the archive's own.

        Returns:
            The kinds, as they are now.

        Raises:
            QueryError: There is no such kind, or the new name is empty or too long.
        """
        from medalike.indexing.kinds import rename_kind

        rename_kind(self._database, old, new, method)
        return self.kinds()

    def find_kinds(self, *, method: MethodChoice | None = None) -> list[Kind]:
        """Find and store the kinds, as `index` and `label` do, in an archive from an earlier release.

        Args:
            method: The method to fit now. By default the archive's own.

        Returns:
            The kinds, as they are now.
        """
        from medalike.indexing.kinds import find

        find(self._database, method)
        return self.kinds()

    def methods(self) -> list[str]:
        """Return the names of the built-in methods that the archive was indexed with, its default first."""
        with self._database.reading(), suppress(MethodError):
            return default_names(self._database, None)
        return []

    def has_text_side(self, method: MethodChoice | None = None) -> bool:
        """Return whether `search` takes `looks_like`. By default the method is the archive's own."""
        with self._database.reading(), suppress(MethodError):
            return resolve_method(self._database, method, None).method.descriptor.has_text_side
        return False

    def prepare(
        self, method: MethodChoice | None = None, *, for_files: bool = True, wait_for_fit: bool = True
    ) -> None:
        """Load and fit now, so that the next search need not.

        Args:
            method: A method's name with any options, a `Method` or a function. By default the archive's own.
            for_files: Also load the encoder, which a search by stored id does not need.
            wait_for_fit: As for `search`.

        Raises:
            MethodError: The method is unknown or cannot be loaded.
        """
        from medalike.models.fitted import lag_from

        with self._database.reading():
            resolved = resolve_method(self._database, method, None)
            fitted = self._fits.get(resolved, lag_from=lag_from(wait_for_fit=wait_for_fit))
            if for_files:
                fitted.prepare()

    def search(
        self,
        query: QueryLike | None = None,
        *,
        method: MethodChoice | None = None,
        encoder: PathLike | OwnEncoder | None = None,
        **options: Unpack[SearchOptions],
    ) -> Answer:
        """Find the most similar cases from other patients, and a differential diagnosis.

        Args:
            query: A file, a study's folder, a stored id, an array, a Pillow image or a pydicom data set.
                Or its vector, as an array or a .npy file. With words or `like` it may be left out.
            method: A method's name with any options, a `Method` or a function. By default the archive's own.
            encoder: An encoder's name, folder or ONNX file, or a function. By default the archive's own.
            k: The number of hits; 10 by default.
            where: A filter: `"age>=60"`, a list of such conditions, or a mapping from field to values.
            same_patient: Include the query's own patient, and allow several hits from one patient.
            patient: The query's patient id, if its file does not hold it.
            visual: Rank by appearance alone.
            exact: Compare with every image, even in an archive that has an ANN index.
            frame: Ask with this one frame or slice, counted from 0.
            slices: Ask with this range of slices, as `"10-25"` or `(10, 25)`.
            series: Ask with this one series of a folder: its number, description or UID.
            window: Show the query in this window, such as `"lung"` or `"40,400"`.
            box: Search for this region: x, y, width and height in pixels.
            text: Words to look for in notes, labels and series descriptions.
            looks_like: Words that say what the pictures should look like. The encoder needs a text side.
            like: Ids of stored images that the hits should resemble.
            unlike: Ids of stored images that they should not.
            wait_for_fit: If False, and only labels have changed since this object last searched an archive
                of 1,000 images or more, answer at once with the earlier fit, and set `fit_lags`.

        Returns:
            The hits, best first, with the differential and any caveats.

        Raises:
            QueryError: The query cannot be read, or an option is wrong.
            MethodError: The method is unknown or cannot be loaded.

        Example:
            >>> answer = archive.search("query.dcm", where={"label": "cyst"})
            >>> [hit.labels for hit in answer.hits]
            [['cyst'], ['cyst']]
            >>> sorted(diagnosis.label for diagnosis in answer.differential)
            ['cyst', 'mass']
        """
        [outcome] = self.search_many([query], method=method, encoder=encoder, **options)
        if isinstance(outcome, FailedQuery):
            raise QueryError(outcome.error)
        return outcome

    def search_many(
        self,
        queries: Iterable[QueryLike | None],
        *,
        method: MethodChoice | None = None,
        encoder: PathLike | OwnEncoder | None = None,
        on_progress: OnProgress = ignore_progress,
        **options: Unpack[SearchOptions],
    ) -> list[Answer | FailedQuery]:
        """Answer several queries, reading them on several cores. The options are those of `search`.

        Returns:
            One outcome for each query, in order. A query that fails does not stop the others.

        Raises:
            QueryError: An option is wrong for every query.
            MethodError: The method is unknown or cannot be loaded.

        Example:
            >>> [type(each).__name__ for each in archive.search_many(["query.dcm", "missing.dcm"])]
            ['Answer', 'FailedQuery']
        """
        request, names = Request(**options), names_of(queries)
        if isinstance(encoder, str):
            download_encoder(encoder)
        resolve = partial(resolve_method, self._database, method, _encoder(encoder))
        # At the first search, the encoder loads while the rest is imported and the fit is read.
        if "_fits" not in vars(self) and any(name and os.path.exists(name) for name in names):  # noqa: PTH110
            with self._database.reading():
                resolve().method.descriptor.preload()

        from medalike.models.fitted import lag_from
        from medalike.queries.answers import answer_all

        outcomes = self._fits.use(
            resolve,
            lambda fitted: list(answer_all(self._database, fitted, names, request)),
            on_progress,
            lag_from(wait_for_fit=request.wait_for_fit),
        )
        as_html = partial(_answer_html, self._database.folder, request.window)
        report = partial(_case_report, self._database.folder, request)
        return [
            each._shown_by(as_html)._reported_by(report) if isinstance(each, Answer) else each
            for each in outcomes
        ]

    def explain(
        self,
        image: QueryLike,
        *,
        method: MethodChoice | None = None,
        encoder: PathLike | OwnEncoder | None = None,
        frame: int | None = None,
        hit: QueryLike | None = None,
    ) -> "Explanation":
        """Show the stages by which a method turns an image into an embedding.

        Args:
            image: A file, a stored id, an array, a Pillow image or a pydicom data set.
            method: A method's name with any options, a `Method` or a function. By default the archive's own.
            encoder: An encoder's name, folder or ONNX file, or a function. By default the archive's own.
            frame: The file's frame, counted from 0.
            hit: A second file or id, whose patches are matched with the first's.

        Returns:
            The panels, which `medalike.reports.stages.draw_stages` draws.

        Raises:
            QueryError: An image cannot be read.
            MethodError: The method is unknown, or has no patches to match with `hit`.
        """
        from medalike.queries.explaining import explain

        with self._database.reading():
            return explain(
                self._database,
                name_of(image),
                method=method,
                encoder=_encoder(encoder),
                frame=frame,
                hit=None if hit is None else name_of(hit),
            )

    def adapt(
        self,
        *,
        minutes: float | None = None,
        steps: int | None = None,
        device: str | None = None,
        on_progress: OnProgress = ignore_progress,
    ) -> Adaptation:
        """Fine-tune the encoder on the labels, and use it for each kind of image in which it is better.

        Training needs the `torch` extra. A run that was stopped goes on where it was.

        Args:
            minutes: About how long to take. By default at most 10, or in proportion above 1,000 images.
            steps: How many steps each of the three networks is trained for, at most.
            device: "cpu", "cuda" or "cuda:N". By default a GPU, if PyTorch finds one.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            Each kind's figures on held-out patients, before and after, and whether it was switched.

        Raises:
            ArchiveError: There are too few labelled patients.
            MethodError: PyTorch is missing, the encoder cannot be adapted, or a limit is not above 0.
            DeviceError: The GPU cannot be used.
        """
        from medalike.models.adapting.networks import Budget
        from medalike.models.adapting.run import adapt

        return adapt(self._database, Budget(steps=steps, minutes=minutes, device=device), on_progress)

    def revert_adaptation(self) -> bool:
        """Delete what `adapt` has learned, so that searches use the published encoder alone.

        Returns:
            Whether there was anything to delete.

        Example:
            >>> archive.revert_adaptation()
            False
        """
        from medalike.models.adapting.run import revert

        return revert(self._database)

    def evaluate(
        self,
        *,
        method: MethodChoice | Sequence[MethodChoice] | None = None,
        encoder: PathLike | OwnEncoder | Sequence[PathLike | OwnEncoder] | None = None,
        on_progress: OnProgress = ignore_progress,
        **options: "Unpack[EvaluationOptions]",
    ) -> "Evaluation":
        """Score methods on held-out patients, beside chance and the majority diagnosis.

        Args:
            method: One method or several. By default the archive's own.
            encoder: An encoder's name, folder or ONNX file, or a function. By default the archive's own.
                Given several, each method is run with each of them.
            on_progress: Called with a `Progress` as the work goes on.
            **options: The splits and measures, as `medalike.evaluation.protocol.Protocol` describes them.

        Returns:
            Each method's figures, with confidence intervals.

        Raises:
            EvaluationError: An option is wrong, or the archive holds too few labels.
        """
        from medalike.evaluation.experiment import evaluate
        from medalike.evaluation.protocol import Protocol
        from medalike.reports.notebook import evaluation_html

        protocol = Protocol(**options)
        given: Sequence[PathLike | OwnEncoder] = _listed(encoder)
        encoders = [each for each in map(_encoder, given) if each is not None]
        with self._database.reading():
            evaluation = evaluate(self._database, _listed(method), encoders, protocol, on_progress)
        return evaluation._shown_by(evaluation_html)

    def cohort(
        self,
        *,
        where: Where | None = None,
        text: str | None = None,
        by: Unit = "image",
        offset: int = 0,
        limit: int | None = None,
    ) -> Cohort:
        """List what meets a filter, or one page of that.

        Args:
            where: Conditions on labels and fields, as `search` takes them.
            text: Words that the notes, labels or series description must all hold.
            by: Whether an entry is an image, a series, a study or a patient.
            offset: The number of entries to skip.
            limit: The most entries to return. By default all.

        Returns:
            The entries, and how many there are on all pages.

        Raises:
            QueryError: The filter is malformed, or names an unknown field.

        Example:
            >>> archive.cohort(where="label=cyst", by="patient").total
            2
        """
        with self._database.reading():
            return cohorts.page(self._database, self._cohorts.select(where, text, by), offset, limit)

    @contextmanager
    def scan_cohort(
        self, *, where: Where | None = None, text: str | None = None, by: Unit = "image"
    ) -> Iterator[Iterator[CohortEntry]]:
        """Stream a whole cohort, an entry at a time. Arguments and errors are those of `cohort`.

        Inside the `with`, this thread sees the archive as it was at the start.

        Example:
            >>> with archive.scan_cohort(text="mass") as entries:
            ...     [entry.labels for entry in entries]
            [['mass']]
        """
        with self._database.reading():
            yield cohorts.entries(self._database, self._cohorts.select(where, text, by))

    def export(
        self,
        output: PathLike,
        *,
        where: Where | None = None,
        text: str | None = None,
        by: Unit = "image",
        duplicates: Duplicates = "settled",
        vectors: bool = False,
        files: bool = False,
        method: MethodChoice | None = None,
        encoder: PathLike | OwnEncoder | None = None,
        on_progress: OnProgress = ignore_progress,
    ) -> ExportReport:
        """Write a cohort as a table, and optionally its embeddings and files.

        Args:
            output: A new .csv file, or a new or empty folder.
            where: Conditions on labels and fields, as `search` takes them.
            text: Words that the notes, labels or series description must all hold.
            by: Whether an entry is an image, a series, a study or a patient.
            duplicates: "settled" leaves out those that `settle` did not keep. "one" also searches the cohort
                for copies, and keeps one of each set. "all" leaves out none.
            vectors: Also write the embeddings, into the folder.
            files: Also copy the source files, into the folder. They are not de-identified.
            method: Whose embeddings to write. By default the archive's own method's.
            encoder: An encoder's name, folder or ONNX file, or a function. By default the archive's own.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            What was written, and which files could not be copied.

        Raises:
            OutputError: The output exists, or cannot be written.
            QueryError: The filter is wrong, or nothing meets it.

        Example:
            >>> archive.export("cysts.csv", where="label=cyst").images
            2
        """
        from medalike.export.writing import ExportOptions, export

        options = ExportOptions(
            output=Path(output).expanduser(),
            duplicates=duplicates,
            vectors=vectors,
            files=files,
            method=method,
            encoder=_encoder(encoder),
            on_progress=on_progress,
        )
        with self._database.reading():
            return export(self._database, self._cohorts.select(where, text, by), options)

    def relocate(
        self,
        old: PathLike,
        new: PathLike,
        *,
        partial: bool = False,
        dry_run: bool = False,
        on_progress: OnProgress = ignore_progress,
    ) -> Relocation:
        """Follow a folder or file that was moved, without indexing it again.

        Args:
            old: Where it was.
            new: Where it is now.
            partial: Go ahead even if some files are missing or different there.
            dry_run: Only compare.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            How many files are the same, missing and different.

        Raises:
            SourceError: Nothing was indexed at `old`, or `new` does not match it.
        """
        from medalike.store.maintenance.relocation import relocate

        return relocate(
            self._database,
            os.fspath(old),
            os.fspath(new),
            partial=partial,
            dry_run=dry_run,
            on_progress=on_progress,
        )

    def forget(
        self,
        *,
        patient: str | None = None,
        issuer: str | None = None,
        with_image: str | None = None,
        study: str | None = None,
        image: str | None = None,
        dry_run: bool = False,
    ) -> Erasure:
        """Erase a patient, a study or an image's file for good, and keep `index` from bringing it back.

        It asks for no confirmation, and never touches the source files.

        Args:
            patient: A patient id.
            issuer: If several people have that id, its issuer or the institution of the one who is meant.
            with_image: If several people have that id, the id of any stored image of the one who is meant.
            study: A Study Instance UID.
            image: A stored image's id.
            dry_run: Only report what would be erased.

        Returns:
            How many images went, and which files they came from.

        Raises:
            QueryError: Nothing has that id, or it is ambiguous.

        Example:
            >>> archive.forget(patient="P0").images, archive.status().images
            (1, 2)
        """
        from medalike.indexing import mending
        from medalike.store.erasure import scope

        request = scope.ErasureRequest(
            patient=patient, issuer=issuer, with_image=with_image, study=study, image=image
        )
        if not dry_run:
            self._fits.clear()
        return mending.forget(self._database, request, dry_run=dry_run)

    def backup(self, folder: PathLike) -> int:
        """Copy the archive, even while it is in use.

        Args:
            folder: A new or empty folder, which becomes an archive of its own.

        Returns:
            The copy's size in bytes.

        Raises:
            OutputError: The folder is not empty, or cannot be written.
        """
        from medalike.store.maintenance.integrity import back_up

        return back_up(self._database, Path(folder).expanduser())

    def check(
        self,
        *,
        method: MethodChoice | Sequence[MethodChoice] | None = None,
        on_progress: OnProgress = ignore_progress,
    ) -> CheckReport:
        """Look for damage and, if there is none, make the derived files anew.

        Args:
            method: Methods to fit besides the archive's built-in ones.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            The damage that was found, and what was rebuilt.

        Raises:
            MethodError: A method's name is malformed.
        """
        from medalike.indexing.check import check

        self._fits.clear()
        return check(self._database, _listed(method), on_progress)

    def audit(
        self,
        *,
        split_column: str | None = None,
        where: Where | None = None,
        method: MethodChoice | None = None,
        encoder: PathLike | OwnEncoder | None = None,
        on_progress: OnProgress = ignore_progress,
    ) -> "Audit":
        """Find duplicates, leaks across a split, label issues and outliers. It needs no source.

        Args:
            split_column: The field that holds each image's split.
            where: Conditions on labels and fields, as `search` takes them.
            method: A method's name with any options, a `Method` or a function. By default the archive's own.
            encoder: An encoder's name, folder or ONNX file, or a function. By default the archive's own.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            The findings of each kind, less those that were settled.

        Raises:
            AuditError: An option is wrong, or there are too many images.
        """
        from medalike.audit.run import audit

        with self._database.reading():
            resolved = resolve_method(self._database, method, _encoder(encoder))
            return rebuilding(lambda: audit(self._database, resolved, where, split_column, on_progress))

    def settle(
        self,
        verdict: Verdict,
        image_ids: str | Iterable[str],
        *,
        labels: str | Sequence[str] = (),
        by: Unit = "image",
        origin: str = "python",
        method: MethodChoice | None = None,
        fit: bool = True,
    ) -> LabelChange:
        """Settle a finding of `audit`. Later audits, `split` and `export` obey it. Nothing is deleted.

        Args:
            verdict: "keep" if the images are duplicates, of which the first is kept and the rest left out.
                "related" if they are no copies but show one case, and so belong on one side of a split.
                "distinct" if they have nothing to do with each other, and "separate" if only the first has
                not. "confirm" if their labels are right, and "relabel" to give them the right ones.
            image_ids: The images' ids.
            labels: For "relabel", one label or several.
            by: For "relabel", whether to label the images, or all of their series, studies or patients.
            origin: Recorded as where the decision was made.
            method: The method to fit now, after "relabel". By default the archive's own.
            fit: False leaves the fitting to `prepare` or the next search, and so returns at once.

        Returns:
            The change, whose `id` `undo` takes.

        Raises:
            UnknownImageError: No stored image has one of the ids.
            AuditError: The verdict is unknown, or does not fit the images or the labels.

        Example:
            >>> first, second = (each.case.id for each in archive.cohort(where="label=cyst").entries)
            >>> change = archive.settle("keep", [first, second])
            >>> archive.audit().left_out, archive.undo(change.id).verdict, archive.audit().left_out
            (1, 'keep', 0)
        """
        from medalike.audit.settling import settle

        return settle(
            self._database, verdict, _several(image_ids), _several(labels), by, origin, method, fit=fit
        )

    def split(
        self,
        shares: str | Mapping[str, float] = "train=70,val=15,test=15",
        output: PathLike | None = None,
        *,
        seed: int = 0,
        stratify: str | Sequence[str] = "label",
        where: Where | None = None,
        duplicates: Duplicates = "settled",
        field: str = "split",
        existing: Literal["keep", "replace"] | None = None,
        dry_run: bool = False,
        method: MethodChoice | None = None,
        on_progress: OnProgress = ignore_progress,
    ) -> "SplitReport":
        """Split the images into stratified shares, with each patient and all copies on one side.

        The sides are stored in a field. With the same shares, seed, strata and filter, a later call keeps
        them and places only new images. Values that folders, a table or an edit gave are not overwritten.

        Args:
            shares: Each side's name and its percentage or fraction of the images.
            output: A new .csv file, to get a row with `path` and `split` for each file.
            seed: The same seed draws the same split of the same images.
            stratify: The field or fields of whose values each side gets its share.
            where: Split only the images that meet these conditions.
            duplicates: Which to give a side, as `export` takes it.
            field: The field to store the sides in.
            existing: "keep" to keep the sides that the field has, whoever gave them, or "replace" them.
            dry_run: Store nothing. The `output` is still written.
            method: The method that suggests cropped and padded copies. By default the archive's own.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            Each side's counts, with any caveats.

        Raises:
            SplitError: An option is wrong, there are too few patients, or the field holds your values and
                there is no `output`.
            AuditError: No image meets the filter, or too many do.
            OutputError: The output exists, or cannot be written.

        Example:
            >>> [(side.name, side.images) for side in archive.split({"train": 67, "test": 33}).sides]
            [('train', 2), ('test', 1)]
        """
        from medalike.audit.drawing import parse_shares
        from medalike.audit.splitting import SplitOptions, split

        options = SplitOptions(
            shares=parse_shares(shares),
            output=None if output is None else Path(output).expanduser(),
            seed=seed,
            stratify=_several(stratify),
            where=where,
            duplicates=duplicates,
            field=field,
            existing=existing,
            dry_run=dry_run,
            method=method,
            on_progress=on_progress,
        )
        return split(self._database, options)

    def map(
        self,
        *,
        colour: str | None = None,
        where: Where | None = None,
        anew: bool = False,
        paths: bool = True,
        method: MethodChoice | None = None,
        encoder: PathLike | OwnEncoder | None = None,
        on_progress: OnProgress = ignore_progress,
    ) -> "ImageMap":
        """Return each image as a point in a plane, near the images that look like it.

        The first call lays the map out. Later ones load it, and add the images that are new.

        Args:
            colour: The field to colour by. By default the label or, if no image has one, the kind.
            where: Conditions on labels and fields, as `search` takes them. They move no point.
            anew: Lay all images out again.
            paths: Read each image's path and frame too. A large archive's map loads sooner without.
            method: A method's name with any options, a `Method` or a function. By default the archive's own.
            encoder: An encoder's name, folder or ONNX file, or a function. By default the archive's own.
            on_progress: Called with a `Progress` as the work goes on.

        Returns:
            The images' ids, points and values, which `medalike.reports.map.draw_map` draws.

        Raises:
            QueryError: The field is unknown, or the filter is wrong.
            MethodError: The method is unknown or cannot be loaded.

        Example:
            >>> found = archive.map(where="label=cyst")
            >>> found.points.shape, [row["value"] for row in found.rows()]
            ((2, 2), ['cyst', 'cyst'])
        """
        from medalike.maps.image_map import field_to_colour_by, image_map
        from medalike.maps.saved import current_layout

        database = self._database
        with database.reading():
            field = field_to_colour_by(database, colour)
            resolved = resolve_method(database, method, _encoder(encoder))
            layout = current_layout(database, resolved, self._fits, on_progress, anew=anew)
            return image_map(database, layout, field, where, paths=paths)

    def case(self, image_id: str) -> Case:
        """Return what is known of the stored image with this id.

        Raises:
            UnknownImageError: No stored image has this id.
        """
        with self._database.reading():
            return lookup.case(self._database, self._stored_image(image_id))

    def picture(self, image: QueryLike, frame: int | None = None, window: str | None = None) -> Picture:
        """Return a file as a search sees it, or a stored id's preview, which needs no source.

        Args:
            image: A file, a stored id, an array, a Pillow image or a pydicom data set.
            frame: The file's frame, counted from 0. By default the middle one.
            window: A window such as "lung". Of stored images, only CT takes one.

        Returns:
            A uint8 array of rows x columns, or rows x columns x 3 for colour.

        Raises:
            ImageError: The file cannot be read.
            QueryError: The id is unknown, or the image takes no window.
        """
        from medalike.queries.linking import picture_of

        with self._database.reading():
            return picture_of(self._database, name_of(image), frame, Window.parse(window) if window else None)

    def slices(self, image_id: str) -> list[SeriesSlice]:
        """Return the stored images of this one's series, in slice order.

        Raises:
            UnknownImageError: No stored image has this id.
        """
        from medalike.store.read.lookup import slices

        with self._database.reading():
            return slices(self._database, self._stored_image(image_id))

    def frames(self, image_id: str, *, from_source: bool = True) -> list["SeriesFrame"]:
        """Return what a viewer scrolls through: the `slices`, and the frames of a loop that lie between them.

        Args:
            image_id: The id of an image of the series.
            from_source: Read the loops' files, as `view` does. Otherwise only stored frames are listed.

        Raises:
            UnknownImageError: No stored image has this id.
        """
        from medalike.queries.viewing import frames_of_stored

        with self._database.reading():
            image = self._stored_image(image_id)
            return frames_of_stored(self._database, image, from_source=from_source)

    def view(self, image_id: str, *, frame: int | None = None, from_source: bool = True) -> "StoredView":
        """Return a stored image's pixels for a viewer.

        Args:
            image_id: The image's id.
            frame: Another frame of its file, counted from 0.
            from_source: Read its file at full size, if that is in reach and unchanged. Otherwise the
                preview serves. A PACS is asked only if the variable MEDALIKE_PACS has its URL.

        Raises:
            UnknownImageError: No stored image has this id.
            QueryError: Another frame was asked for, and the file cannot give it.
        """
        from medalike.queries.viewing import of_stored

        with self._database.reading():
            image = self._stored_image(image_id)
            return of_stored(self._database, image, frame, from_source=from_source)

    def status(self) -> Status:
        """Return counts of what the archive holds, and whether its sources can be reached."""
        with self._database.reading():
            return lookup.status(self._database)

    def skipped(self) -> list[Skipped]:
        """Return the files that are not indexed, each with the reason."""
        with self._database.reading():
            return lookup.skipped(self._database)


def _text(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def _several(names: str | Iterable[str] | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def _listed(given: _Item | Collection[_Item] | None) -> Sequence[_Item]:
    if given is None:
        return []
    return list(given) if isinstance(given, Collection) and not isinstance(given, str) else [given]


def _encoder(given: PathLike | OwnEncoder | None) -> EncoderChoice | None:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def _answer_html(folder: Path, window: str | None, answer: Answer) -> str:
    """Open the archive anew, since a notebook may show an answer after its `with` block has ended."""
    from medalike.reports.notebook import answer_html

    with Archive.open(folder) as archive:
        return answer_html(answer, archive.picture, window)


def _case_report(
    folder: Path, request: Request, answer: Answer, output: PathLike | None, window: str | None
) -> str:
    from medalike.reports import saving
    from medalike.reports.case import case_report
    from medalike.store.read.identifiers import is_stored_identifier

    if path := None if output is None else Path(output).expanduser():
        saving.check_output(path, ".html")
    with Archive.open(folder) as archive, archive._database.reading():
        is_stored_id = partial(is_stored_identifier, archive._database)
        html = case_report(answer, request, archive.picture, window or request.window, is_stored_id)
    if path:
        saving.save(path, html.encode())
    return html

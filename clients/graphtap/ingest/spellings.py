"""What a column of text spells: numbers, booleans, dates or vectors. Every row has to agree."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtap.ingest.declared import TableOptions
from graphtap.ingest.layout import MISSING
from graphtap.ingest.values import EXACT_IN_FLOAT64, Unfit
from graphtap.ingest.workspace import Pieces, Workspace

Typed = tuple[Pieces, Any]  # A column, and its Arrow type.

DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"]
DAYS += ["%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%y/%m/%d"]
DAYS += ["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y"]
CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
ISO_DATE = r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d.*)?"
OTHER_DATE = r"\w+[-/. ]\w+,?[-/. ]\d{2,4}( \d.*)?"
ITEM = r"(?i:[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan|null))"
NEARLY_A_NUMBER = r"[-+−(]?[$€£¥]? ?-?\d[\d.,' ]*([eE][-+]?\d+)? ?[%$€£)]?"  # noqa: RUF001
_CASED = {spell(text) for text in MISSING for spell in (str.lower, str.upper, str.title)}
ABSENT = pa.array(_CASED | {"NaN", "NaT"})
KEEP_AS_TEXT = "keep the column as text with categories="


def _number_pattern(mark: str, other: str) -> str:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{other} \xa0\u202f]\d{{3}})+)".replace(r"\u202f", "\u202f")
    return rf"(?i:[-+]?({whole}([{mark}]\d*)?(e[-+]?\d+)?|inf(inity)?))"


def _without_missing(piece: Any) -> Any:
    is_absent = pc.is_in(piece, ABSENT)
    return pc.if_else(is_absent, None, piece) if is_absent.true_count else piece


def _matches(piece: Any, pattern: str) -> Any:
    return pc.match_substring_regex(piece, f"^(?:{pattern})$")


def _as_number(kind: Any, piece: Any) -> Any:
    return pc.ascii_ltrim(piece, "+").cast(kind)


def _as_float(mark: str, piece: Any) -> Any:
    plain = pc.replace_substring_regex(
        piece, "[, \xa0\u202f]" if mark == "." else "[. \xa0\u202f]", ""
    )
    return pc.replace_substring(plain, ",", ".").cast(pa.float64())


def _is_rounded(piece: Any) -> Any:
    texts = pc.if_else(_matches(piece, r"[-+]?\d{16,}"), piece, "0").fill_null("0").to_pylist()
    return pa.array([int(text) != float(text) for text in texts])


class _Column:
    def __init__(self, workspace: Workspace, pieces: Pieces, options: TableOptions) -> None:
        self._workspace, self._raw, self._options = workspace, pieces, options
        self.sample = self._first(lambda piece: piece.is_valid())

    def _values(self) -> Iterator[Any]:
        return map(_without_missing, self._raw())

    def _first(self, is_wanted: Callable[[Any], Any]) -> str | None:
        found = (piece.filter(is_wanted(piece)).drop_null() for piece in self._values())
        return next((each[0].as_py() for each in found if len(each)), None)

    def _stray(self, pattern: str) -> str | None:
        if not re.fullmatch(pattern, self.sample or "", re.ASCII):
            return self.sample
        return self._first(lambda piece: pc.invert(_matches(piece, pattern)))

    def _read(self, convert: Callable[[Any], Any], kind: Any) -> Typed | None:
        with suppress(pa.ArrowInvalid):
            return self._workspace.keep_all(map(convert, self._values())), kind
        return None

    def _refuse_if_mostly(
        self, what: str, fits: Callable[[Any], Any], way: str = "", odd: str | None = None
    ) -> None:
        counts = np.sum([(fits(p).true_count, len(p) - p.null_count) for p in self._values()], 0)
        if 2 * counts[0] > counts[1]:
            odd = self._first(lambda piece: pc.invert(fits(piece))) or odd or self.sample
            raise Unfit(
                f"holds mostly {what}, but also {odd!r}. Mend that value, {way}or {KEEP_AS_TEXT}."
            )

    def empty(self) -> Typed | None:
        spelled = {text for piece in self._raw() for text in piece.unique().drop_null().to_pylist()}
        is_nan = {text.lower() for text in spelled} <= {"nan"}
        return self._read(lambda piece: piece.cast(pa.float64()), pa.float64()) if is_nan else None

    def is_digits(self) -> bool:
        return self._stray(r"[-+]?\d+") is None

    def integers(self) -> Typed | None:
        """Those with leading zeros are codes, and so are those that 64 bits cannot hold."""
        if self._stray(r"[-+]?(0|[1-9]\d*)") is not None:
            return None
        readings = (
            self._read(partial(_as_number, kind), kind) for kind in (pa.int64(), pa.uint64())
        )
        return next(filter(None, readings), None)

    def booleans(self) -> Typed | None:
        if self._stray("(?i:true|false)") is not None:
            return None
        return self._read(lambda piece: piece.cast(pa.bool_()), pa.bool_())

    def floats(self) -> Typed | None:
        options = self._options
        is_plain = options.decimal == "." or (options.decimal is None and options.delimiter != ";")
        if is_plain and (found := self._read(lambda piece: piece.cast(pa.float64()), pa.float64())):
            is_huge = any((pc.max(pc.abs(p)).as_py() or 0) >= EXACT_IN_FLOAT64 for p in found[0]())
            if is_huge and (odd := self._first(_is_rounded)):
                raise Unfit(
                    f"holds fractions beside {odd}, which a float would round. "
                    f"You can {KEEP_AS_TEXT}."
                )
            return found
        marks = [
            mark
            for mark, other in (".,", ",.")
            if options.decimal in (None, mark) and self._stray(_number_pattern(mark, other)) is None
        ]
        # Between semicolons, a dot may as well group thousands.
        doubted = "[,.]" if options.delimiter == ";" else ","
        if len(marks) == 2 and (
            odd := self._first(partial(pc.match_substring_regex, pattern=doubted))
        ):
            raise Unfit(f"holds {odd!r}, which reads two ways. Pass decimal='.' or decimal=','.")
        return self._read(partial(_as_float, marks[0]), pa.float64()) if marks else None

    def vectors(self) -> Typed | None:
        sample = self.sample or ""
        is_bracketed = bool(re.match(r"\[|\(.*,", sample))
        skeleton = re.sub(r"[\s,]", "", re.sub(ITEM, "x", sample))
        if not (is_bracketed or "," in sample) or not re.fullmatch(
            r"[\[\]()x]*x[\[\]()]*", skeleton
        ):
            return None

        def skeletons(piece: Any) -> Any:
            return pc.replace_substring_regex(
                pc.replace_substring_regex(piece, ITEM, "x"), r"[\s,]", ""
            )

        if odd := self._first(lambda piece: pc.not_equal(skeletons(piece), skeleton)):
            if not is_bracketed:
                return None
            raise Unfit(
                f"holds lists that differ, such as {sample[:40]!r} and {odd[:40]!r}. Leave it out "
                f"with drop=, or {KEEP_AS_TEXT}."
            )
        depth = max(len(skeleton) - len(skeleton.lstrip("[(")), 1)
        sizes = [
            re.split(rf"[\])]{{{level}}}", skeleton)[0].count("x") for level in range(1, depth + 1)
        ]
        is_whole = self._stray(r"[-+\d\s,\[\]()]*") is None

        def convert(piece: Any) -> Any:
            spaced = pc.replace_substring_regex(piece.drop_null(), r"[\[\](),]", " ")
            items = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced)).flatten()
            rows = _as_number(pa.int64() if is_whole else pa.float64(), _without_missing(items))
            for size, inner in zip(sizes, [1, *sizes], strict=False):
                rows = pa.FixedSizeListArray.from_arrays(rows, size // inner)
            is_given = piece.is_valid().to_numpy(zero_copy_only=False)
            return rows.take(pa.array(is_given.cumsum() - 1, mask=~is_given))

        with suppress(pa.ArrowInvalid):
            return self._read(convert, convert(pa.array([sample])).type)
        return None

    def _by_sql(self, expression: str, *parameters: str) -> Callable[[Any], Any]:
        """DuckDB's parsers know more forms than Arrow's, and refuse the 31st of February."""

        def convert(piece: Any) -> Any:
            with self._workspace.sql() as database:
                database.register(
                    "piece", pa.table({"text": piece, "place": np.arange(len(piece))})
                )
                query = f"SELECT epoch_us({expression}) FROM piece ORDER BY place"
                micro = database.sql(query, params=parameters).to_arrow_table()[0]
            return micro.combine_chunks().cast(pa.timestamp("us"))

        return convert

    def _dates_by(self, parse: Callable[[Any], Any]) -> Typed | None:
        def convert(piece: Any) -> Any:
            if (found := parse(piece)).null_count > piece.null_count:
                raise pa.ArrowInvalid
            return found

        return self._read(convert, pa.timestamp("us"))

    def iso_dates(self) -> Typed | None:
        if self._stray(ISO_DATE) is not None:
            return None
        for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
            if found := self._read(partial(pa.Array.cast, target_type=kind), kind):
                return found
        zoned, universal = r".*\d ?[A-Z]{3,5}", ".*(UTC|GMT)"
        if odd := self._first(lambda p: pc.and_not(_matches(p, zoned), _matches(p, universal))):
            raise Unfit(
                f"holds {odd!r}, and a zone's initials stand for several. Write its offset, such "
                f"as +01:00, or {KEEP_AS_TEXT}."
            )
        parse = self._by_sql("TRY_CAST(text AS TIMESTAMPTZ)")
        if not (found := self._dates_by(parse)):
            self._refuse_if_mostly(
                "dates", lambda piece: parse(piece).is_valid(), "pass date_format=, "
            )
        return found

    def formatted_dates(self) -> Typed | None:
        given = self._options.date_format
        if not (given or re.fullmatch(OTHER_DATE, self.sample or "")):
            return None
        formats = [given] if given else [day + clock for day in DAYS for clock in CLOCKS]
        tests = ", ".join(f"year(try_strptime($1, ${n + 2})) >= 1000" for n in range(len(formats)))
        with self._workspace.sql() as database:
            fits = database.execute(f"SELECT {tests}", [self.sample, *formats]).fetchone()
        parsers = {f: self._by_sql("try_strptime(text, ?)", f) for f in compress(formats, fits)}
        readings = {f: found for f, parse in parsers.items() if (found := self._dates_by(parse))}
        for parse in () if readings else parsers.values():
            self._refuse_if_mostly("dates", lambda piece: parse(piece).is_valid())  # noqa: B023
        columns = zip(*(pieces() for pieces, _ in readings.values()), strict=True)
        if len(readings) > 1 and any(each != pieces[0] for pieces in columns for each in pieces):
            raise Unfit(
                f"holds dates such as {self.sample!r}, which fit {' and '.join(readings)}. Choose "
                f"with date_format=, or {KEEP_AS_TEXT}."
            )
        return next(iter(readings.values()), None)

    def dates(self) -> Typed | None:
        return self.formatted_dates() or self.iso_dates()

    def refuse_strays(self, is_quoted: bool) -> None:
        if not is_quoted:
            is_numeric = partial(_matches, pattern=f"{ITEM}|{NEARLY_A_NUMBER}")
            self._refuse_if_mostly("numbers", is_numeric, odd=self._stray(ITEM))
        self._refuse_if_mostly("dates", partial(_matches, pattern=ISO_DATE))


def spelled(
    workspace: Workspace, pieces: Pieces, options: TableOptions, is_quoted: bool, is_time: bool
) -> Typed | None:
    """None if it is simply text."""
    column = _Column(workspace, pieces, options)
    if column.sample is None:
        return column.empty()
    if is_time and options.date_format and (found := column.dates()):  # Such as %Y%m%d.
        return found
    if is_quoted:
        found = column.dates()
    elif column.is_digits():
        return column.integers()
    else:
        found = column.booleans() or column.floats() or column.dates() or column.vectors()
    if not found:
        column.refuse_strays(is_quoted)
    return found

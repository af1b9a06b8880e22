"""The usual names of a table's columns, and how a column is found by name."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from jaxbasis.errors import InputError, format_names

# Each pattern must match the whole of a normalized heading.
GENE = (
    r"(ensembl|entrez)?(gene|feature|probe|transcript|protein|orf|target)s?(id|name|symbol)?"
    r"|symbol|id|idref|name|entrez(id)?"
)
SAMPLE = r"(sample|cell|barcode)(id|name)?"
LIBRARY = r"(library|biosample|specimen)(id|name)?"
REPLICATE = r"(bio(logical)?|tech(nical)?)?rep(licate)?s?(id|no|number)?"
SUBJECT = r"(subject|donor|patient|individual|participant|volunteer|animal|mouse|rat|embryo|person)(id|no|name|number)?"
BATCH = r"(batch|lane|run|plate|flowcell|experiment)(id|no|number)?"
FACTOR = r"condition|group|treatment|genotype|strain|diet|dose|sex|gender|tissue|cellline|celltype|age"
VALUE = r"(log2?|mean)?(mean|value|expression|expr|count|abundance|intensity|ratio|tpm|cpm|fpkm|rpkm|y)s?"
COORDINATE = (
    r"chr|chrom|chromosome|seqnames|start|end|stop|strand|width|(gene|effective)?length|entrez(gene)?(id)?|geneid"
)
TIME = (
    r"(pseudo|latent)?time(s|point)?|duration|zt|age|stage|visit"
    r"|sec(ond)?s?|min(ute)?s?|hrs|hours?|hp[ift]|days?|dp[ifc]|div|wks|weeks?|wpi|pcw|months?|yrs|years?"
)
NUISANCE = (SAMPLE, LIBRARY, REPLICATE, SUBJECT, BATCH)  # columns that tell samples of one condition apart


def normalize_heading(name: object) -> str:
    """Remove letter case, spaces and punctuation, so that `Time (h)` equals `time_h`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def is_heading(name: object, *patterns: str) -> bool:
    return bool(re.fullmatch("|".join(patterns), normalize_heading(name)))


def is_time_heading(name: str) -> bool:
    """Return whether a name, such as `time_h` or `Day`, says that its column holds times."""
    has_time_word = any(is_heading(word, TIME) for word in re.findall(r"[a-z]+", name.casefold()))
    return (has_time_word or name == "t") and not re.search(r"\d", name)


def find_headings(names: Iterable[str], *patterns: str) -> list[str]:
    return [name for name in names if is_heading(name, *patterns)]


def find_key(key: str, keys: Iterable[str]) -> str | None:
    """Return the one of `keys` that equals `key`, apart from letter case and punctuation."""
    keys, heading = list(keys), normalize_heading(key)
    matches = [each for each in keys if each == key] or [each for each in keys if normalize_heading(each) == heading]
    if len(matches) > 1:
        raise InputError(f"Several columns are called {key!r}; rename all but one.")
    return matches[0] if matches else None


def require_key(key: str, keys: Iterable[str], source: str) -> str:
    keys = [each for each in keys if each]
    if (match := find_key(key, keys)) is None:
        choices = f", which has {format_names(keys, limit=20)}" if keys else ""
        raise InputError(f"There is no {key!r} in {source}{choices}.")
    return match


def split_keys(keys: object, columns: Iterable[str] = ()) -> list[str]:
    """Return the names in a list or in `a,b`, which stays whole if it names one of `columns`."""
    if isinstance(keys, str):
        return [keys] if find_key(keys, columns) else [key.strip() for key in keys.split(",")]
    return [key for key in keys if isinstance(key, str)] if isinstance(keys, list | tuple) else []


def select_columns(table: pd.DataFrame, keys: object) -> pd.DataFrame:
    """Return the columns of a sample table that `keys` names."""
    return table[[require_key(key, table, "the sample table or obs") for key in split_keys(keys, table)]]

import pandas as pd
import pytest

from jaxbasis import InputError
from jaxbasis.io.gene_sets import find_genes, read_gene_list, read_gene_sets

GENES = pd.Index(["Fos", "Jun", "JUN", "Klf1"])


@pytest.mark.parametrize(
    "content",
    [
        "KLF1\nJun\n",
        "\ufeffklf1 \r\n\r\nJun\r\nJun",
        "Klf1, Jun",
        '"","x"\n"1","Klf1"\n"2","Jun"',
        "tf;of\nKlf1;Fos\nJun;Fos",
    ],
)
def test_gene_lists_in_common_file_layouts(tmp_path, content):
    (tmp_path / "list.txt").write_bytes(content.encode())
    assert list(find_genes(GENES, read_gene_list(tmp_path / "list.txt"))) == ["Klf1", "Jun"]


def test_a_list_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match="None of 'ENSG1'"):
        find_genes(GENES, ["ENSG1"])


def test_gmt(tmp_path):
    file = tmp_path / "sets.gmt"
    file.write_text("early\t\tFOS\tJUN\t\t\n\nlate genes\tabout\tKLF1\n")
    assert read_gene_sets(file) == {"early": ["FOS", "JUN"], "late genes": ["KLF1"]}
    for content, cause in {"FOS\nJUN\n": "not GMT", "a\t\tFOS\na\t\tJUN\n": "Two different"}.items():
        file.write_text(content)
        with pytest.raises(InputError, match=cause):
            read_gene_sets(file)


@pytest.mark.parametrize(
    "content",
    [
        "a\tTP53\tFOS\nb\tJUN\tMYC\n",
        "a\t\tTP53,1.0\tFOS,0.5\nb\t\tJUN,1\tMYC,1e-3\n",
        "a\tna\tTP53\tFOS\r\nb\tna\tJUN\tMYC\r\n",
        "a\tGO:1\tTP53\tFOS\nb\tcurated\tJUN\tMYC\n",
        "a,http://example.org,TP53,FOS,,\nb,two words,JUN,MYC,,\n",
    ],
)
def test_gmt_variants_keep_all_their_genes(tmp_path, content):
    (tmp_path / "sets.gmt").write_bytes(content.encode())
    assert read_gene_sets(tmp_path / "sets.gmt") == {"a": ["TP53", "FOS"], "b": ["JUN", "MYC"]}

"""The comparison of embedders across languages."""

from benchmarks import languages


def test_every_case_is_whole_and_half_share_a_word():
    cases = languages.load_cases()
    assert all(len(case) == 1 + 2 * len(languages.LANGUAGES) for case in cases)
    assert all(all(case.values()) for case in cases)
    assert sorted(case["Kind"] for case in cases) == ["paraphrase"] * 20 + ["shared word"] * 20


def test_the_default_embedder_finds_chinese_by_its_words_but_not_from_english(capsys):
    languages.main(["default", "--languages", "Chinese"])
    rows = [line.replace("|", " ").split() for line in capsys.readouterr().out.splitlines()]
    by_shared_word = {row[1]: float(row[3]) for row in rows if row[:1] == ["Chinese"]}
    assert by_shared_word["Chinese"] > 0.8
    assert by_shared_word["English"] < 0.4

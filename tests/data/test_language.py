import pytest

import vmrlib
from vmrlib.data.language import may_have_order_word
from vmrlib.data.text import ORDER_WORDS, tokenize

ENGLISH = [
    "a person opens a door",
    "the woman’s dog jumps over the fence",
    "a man enters a café",
    "Beyoncé sings “Halo” on the stage 🎤",
    "sauté onions",
    "sits",
    "event 3",
    "",
]


def kept_whole(*queries):
    return may_have_order_word([tokenize(query) or [""] for query in queries]).tolist()


def test_english_is_kept_whole_only_for_an_order_word():
    assert not any(kept_whole(*ENGLISH))
    assert [kept_whole(query) for query in ENGLISH] == [[False]] * len(ENGLISH)
    assert kept_whole("he’s back at the café", "then sits", "sits") == [True, True, False]


@pytest.mark.parametrize(
    "query",
    [
        "然后他再次开门",
        "その後、彼は再びドアを開ける",
        "он снова открывает дверь",
        "ثم يفتح الباب",
        "ensuite il ouvre à nouveau la fenêtre",
        "un homme ouvre la porte",
        "a mulher abre a porta outra vez",
        "eine Person lacht wieder",
        "orang itu membuka pintu lagi",
        "mężczyzna otwiera drzwi wejściowe",
    ],
)
def test_another_language_is_kept_whole_alone_or_among_english(query):
    assert kept_whole(query) == [True]
    assert kept_whole(query, *ENGLISH[:4]) == [True, False, False, False, False]


def test_a_language_on_no_list_is_known_by_its_lack_of_english():
    assert all(kept_whole("mies avaa oven uudelleen", "nainen istuu sohvalle taas", "nauraa"))
    assert kept_whole("mies avaa oven uudelleen", "他开门", ENGLISH[0]) == [True, True, False]
    assert not any(kept_whole("Make Oatmeal Pancake Mix", "Braid Long Curly Hair", *ENGLISH))


@pytest.mark.parametrize("name", ["charades-sta", "activitynet", "qvhighlights", "hirest"])
def test_every_query_of_the_benchmarks_is_taken_for_english(real_data, name):
    queries = vmrlib.load_dataset(name).test.query
    assert kept_whole(*queries) == [not ORDER_WORDS.isdisjoint(tokenize(query)) for query in queries]

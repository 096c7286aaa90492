"""Whether a query may refer to the order of events. Only English order words are known for sure."""

import re
from collections.abc import Sequence

import numpy as np

from vmrlib.data.text import ORDER_WORDS, UNSEEN_WORDS, stem

# Common in English descriptions of videos, beside the words that leave no trace in a picture.
_ENGLISH_WORDS = """
about across around behind between down near off out over through toward under up how what when where which
who why or but not there these those one two three other has have his him my our you your man men woman women
boy girl child children kid guy lady people group player team dog cat ball door window room hand head water
food table chair floor light book phone camera screen clip scene something thing left right add appear begin
clean close come cook cut drink eat enter fall get give go hold jump laugh leave look make move open pick play
pour put read ride run say show sit speak stand start stop take talk throw turn use walk wash watch wear
"""
# The commonest words and order words of other languages in Latin letters, where English lacks them.
_OTHER_WORDS = """
le les un une des du et est il elle dans sur avec pour qui au homme femme personne puis ensuite encore après
avant enfin nouveau der das ein eine einen einem und ist er sie auf mit zu im sich mann frau dann wieder
danach erneut nochmal zuerst el una del que por se hombre mujer persona luego entonces después despues
antes otra vez nuevo um uma em na homem mulher pessoa depois novamente di della che uomo poi dopo ancora
nuovo het een vrouw persoon daarna weer opnieuw och og igen igjen się jest potem znowu ponownie znovu bir ve
sonra tekrar yang orang seorang kemudian lalu lagi người và lại sau ang ng muli mtu tena kisha phir
sitten taas uudelleen jälleen ismét újra majd apoi iar ponovno zatim opet
"""
_ENGLISH = frozenset(map(stem, _ENGLISH_WORDS.split()))
_OTHER = frozenset(_OTHER_WORDS.split())
_NOT_LATIN = re.compile(r"[^\W\d\x00-\u036f\u1e00-\u1eff]")
SENTENCE_WORDS = 4  # fewer can be a name or a label, which no common word is expected in
ENGLISH_SHARE = 0.25  # of a sentence's words, or of a split's sentences
MIXED_SHARE = 0.01  # with more queries plainly in other languages, the doubtful ones may be too


def may_have_order_word(sentences: Sequence[Sequence[str]], *, needs_sign: bool = False) -> np.ndarray:
    """Which of a split's tokenized queries have an English order word, or seem not to be English.

    A query whose own words do not show its language counts as English only in a split that is English or,
    with `needs_sign`, in any split that shows no other language: labels and made-up words have none.
    """
    distinct = [{word for word in words if word.isalpha() or not word.isascii()} for words in sentences]
    vocabulary = set().union(*distinct)
    known = {word for word in vocabulary if word in UNSEEN_WORDS or stem(word) in _ENGLISH}
    accented = {word for word in vocabulary - _OTHER if not word.isascii()}
    not_latin = set(filter(_NOT_LATIN.search, accented))
    count, english, listed, accents, scripts = (
        np.array([len(words & kind) for words in distinct])
        for kind in (vocabulary, known, _OTHER, accented, not_latin)
    )
    other = listed + accents / 2  # an accent is half a sign, since English has a café or two
    foreign = (scripts > 0) | (other >= 1) & (other > english)
    sure = ~foreign & (english > other) & (english >= ENGLISH_SHARE * count)
    telling = (foreign | sure | (count >= SENTENCE_WORDS)).sum()
    is_unknown = not needs_sign and sure.sum() < ENGLISH_SHARE * telling
    if is_unknown or foreign.sum() > MIXED_SHARE * telling:
        foreign = ~sure & (count > 0)
    return foreign | np.array([not ORDER_WORDS.isdisjoint(words) for words in sentences], bool)

"""Which names C can take, and users' text as C comments."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from estigen.codegen.errors import CodegenError

LONGEST_NAME = 63
LINKED_CHARACTERS = 31
"""C99 promises that a linker tells external names apart by this many characters."""

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile
    wchar_t while xor xor_eq
"""
# The macros and types of the headers that the C includes, and the macros of those that its users nearly always do.
_STANDARD = r"""
    NULL NAN INFINITY EOF BUFSIZ EDOM ERANGE EILSEQ errno stdin stdout stderr linux unix i386 math_errhandling
    DECIMAL_DIG CHAR_BIT RAND_MAX MB_(CUR|LEN)_MAX CLOCKS_PER_SEC EXIT_(SUCCESS|FAILURE) SEEK_(SET|CUR|END)
    (FILENAME|FOPEN|TMP)_MAX L_tmpnam P_tmpdir HUGE_VAL[FL]? MATH_ERR(NO|EXCEPT) MAXFLOAT
    FP_(NAN|INFINITE|ZERO|SUBNORMAL|NORMAL|ILOGB0|ILOGBNAN)
    M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_[24]|[12]_PI|2_SQRTPI|SQRT2|SQRT1_2)
    (FLT|DBL|LDBL)_(MAX|MIN|EPSILON|DIG|RADIX|ROUNDS|EVAL_METHOD|MANT_DIG|DECIMAL_DIG|HAS_SUBNORM|TRUE_MIN|NORM_MAX|SNAN)
    (FLT|DBL|LDBL)_(MAX|MIN)_(10_)?EXP
    (U?INT(_LEAST|_FAST)?\d*|U?INT(PTR|MAX)|[SU]?CHAR|U?SHRT|U?L?LONG|SIZE|PTRDIFF|SIG_ATOMIC|WCHAR|WINT)_(MIN|MAX|WIDTH)
    u?int(_least|_fast)?\d+_t u?int(ptr|max)_t size_t ptrdiff_t max_align_t
    ESTIGEN_(H|CALIBRATION_H|MACROS)_\w+ ESTIGEN_INLINE
"""
_RESERVED = re.compile("|".join((_KEYWORDS + _STANDARD).split()))
_HEADERS = re.compile(
    "assert|complex|ctype|errno|features|fenv|float|inttypes|limits|locale|math|setjmp|signal|std(arg|bool|def|int|io|lib)"
    "|string|time|wchar"
)
_OWN_SYMBOLS = re.compile(r"init|step|save|restore|state|status|record|sensors|estimates|inputs|outputs|fn_\w+")
_OWN_MACROS = r"VALID|WARMING_UP|OUTSIDE_ENVELOPE|NOT_FINITE|RECORD_LAYOUT|(SENSOR|TARGET|INPUT|OUTPUT)_\w+"


def check_names(name: str, inputs: Iterable[str], outputs: Iterable[str], tunables: Iterable[str] = ()) -> None:
    """Raise `CodegenError` for the first name that would not give valid C and C++.

    `inputs` includes the `<sensor>_valid` flags. A tunable table also takes `<table>_x` and `<table>_y` for its axes.
    """
    _check_spelling(name)
    if _HEADERS.fullmatch(name.lower()):
        raise CodegenError(f"{name!r} would hide the standard header <{name.lower()}.h>. Choose another name.")
    for members in (list(inputs), list(outputs)):
        _check_distinct(members)
        for member in members:
            _check_spelling(member)
            if reserved(member):
                raise CodegenError(
                    f"{member!r} is a keyword or a standard name in C or C++. Choose another, such as '{member}_value'."
                )
            if re.fullmatch(f"{name.upper()}_({_OWN_MACROS})", member):
                raise CodegenError(f"{member!r} is kept for a macro of the generated header. Choose another name.")
    _check_distinct(values := list(tunables))
    for tunable in values:
        _check_spelling(tunable)
        symbol = f"{name}_{tunable}"
        if (
            _OWN_SYMBOLS.fullmatch(tunable)
            or reserved(symbol)
            or re.fullmatch(f"{name.upper()}_({_OWN_MACROS})", symbol)
        ):
            raise CodegenError(f"{tunable!r} would be {symbol} in C, which is taken. Choose another name.")


def _check_spelling(name: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise CodegenError(
            f"{name!r} cannot be a name in C. Use ASCII letters, digits and underscores, and start with a letter."
        )
    if len(name) > LONGEST_NAME:
        raise CodegenError(f"{name!r} has more than the {LONGEST_NAME} characters that C99 tells apart. Shorten it.")


def _check_distinct(names: Sequence[str]) -> None:
    for index, name in enumerate(names):
        if name in names[:index]:
            raise CodegenError(f"{name!r} would be declared twice in the C. Rename one of the two.")


def reserved(name: str) -> bool:
    return _RESERVED.fullmatch(name) is not None


class Hints:
    """Makes the names of a graph's values distinct: the second `gain` is `gain#2`."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = stem = identifier(hint)
        while identifier(name) in self._uses:
            self._uses[stem] += 1
            name = f"{stem}#{self._uses[stem]}"
        self._uses[identifier(name)] = 1
        return name


def plain_name(name: str) -> str:
    """A value's name without the number that made it distinct."""
    return re.sub(r"#\d+", "", name)


@lru_cache(maxsize=1 << 14)
def identifier(hint: str) -> str:
    """The ASCII letters and digits of any text, with underscores between its words. Greek letters are spelt out."""
    spelt = re.sub(
        "[\u0391-\u03c9]", lambda found: f" {unicodedata.name(found[0], '').rpartition(' ')[2].lower()} ", hint
    )
    return "_".join(re.findall("[A-Za-z0-9]+", spelt)) or "value"


class Namer:
    """Hands out C identifiers that are close to their hints, and that nothing else has. None starts with `kept`."""

    def __init__(self, taken: Iterable[str] = (), kept: str = "_") -> None:
        self.taken = dict.fromkeys(taken, 1)
        self.kept = kept

    def __call__(self, hint: str) -> str:
        # `I` is a macro of <complex.h>: it may be a user's choice, but is never ours.
        unfit = hint[0].isdigit() or reserved(hint) or hint == "I" or hint.startswith(self.kept)
        stem = f"own_{hint}" if unfit else hint
        name = stem
        while name in self.taken:
            self.taken[stem] += 1
            name = f"{stem}_{self.taken[stem]}"
        self.taken[name] = 1
        return name


def one_line(text: str) -> str:
    """The text with a space for each character that is not printable."""
    return "".join(character if character.isprintable() else " " for character in text)


def comment(text: str) -> str:
    """Text for one line of a C comment. It cannot end the comment, start another, or form a trigraph."""
    return re.sub(r"\*(?=/)|/(?=[*/])|\?(?=\?)", r"\g<0> ", one_line(text)).rstrip(" \\")

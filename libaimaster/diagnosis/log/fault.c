#include "diagnosis/log/fault.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

/* Each row lists exception names, without their modules, with a space on both sides of each. */
static const struct exception_row {
    enum exception_kind kind;
    struct error_meaning meaning;
    const char *names;
} exception_rows[] = {
    {EXCEPTION_BUG, IS(USER_CODE, FATAL, ROOT),
     " TypeError ValueError NameError UnboundLocalError AttributeError IndexError AssertionError "
     "ZeroDivisionError OverflowError NotImplementedError RecursionError SyntaxError "
     "IndentationError TabError UnicodeDecodeError UnicodeEncodeError JSONDecodeError "
     "PicklingError LookupError ArithmeticError ValidationError InvalidArgumentError "},
    {EXCEPTION_LOOKUP, IS(USER_CODE, FATAL, ROOT), " KeyError "},
    {EXCEPTION_LOOKUP, IS(CONFIG, FATAL, ROOT),
     " ImportError ModuleNotFoundError FileNotFoundError "},
    {EXCEPTION_BUG, IS(CONFIG, FATAL, ROOT),
     " PermissionError IsADirectoryError NotADirectoryError ArgumentError "},
    {EXCEPTION_BUG, IS(UNKNOWN, FATAL, UNKNOWN), " KeyboardInterrupt "},
    {EXCEPTION_CONTROL, IS(USER_CODE, FATAL, ROOT), " StopIteration "},
    {EXCEPTION_CONTROL, IS(UNKNOWN, UNKNOWN, ROOT), " Empty Full "},
};

static const struct error_meaning unexplained = IS(UNKNOWN, UNKNOWN, ROOT);

void quote_set(struct quote *quote, uint64_t number, const char *text)
{
    quote->number = number;
    TEXT_COPY(quote->text, text + strspn(text, " \t"));
}

bool fault_has(const struct log_fault *fault, enum trait trait)
{
    return fault->match.signature && (fault->match.signature->traits & trait);
}

bool fault_is_specific(const struct log_fault *fault)
{
    return fault->match.signature && !fault_has(fault, TRAIT_VAGUE | TRAIT_WORDING | TRAIT_WRAPPER);
}

static double gibibytes(struct pattern *pattern, const char *text)
{
    if (!pattern_find(pattern, text)) {
        return -1;
    }
    double amount = pattern_number(pattern, 1, 0);
    return *pattern_group(pattern, 2).start == 'G' ? amount : amount / 1024;
}

/* A GPU that other processes have filled may be free at the next attempt, or may be shared by
 * mistake. So running out of its memory is not surely fatal. */
static bool others_fill_the_gpu(const char *text)
{
    static struct pattern total = {
        .source = "(?|total capaci?ty of (\\d+)\\S* (G)iB|(\\d+)\\S* (G)iB total capacity)"};
    static struct pattern own = {
        .source = "(\\d+)[.\\d]* (GiB|MiB|KiB|bytes) (?:is allocated by PyTorch|already alloc)"};
    static struct pattern wanted = {.source = "Tried to allocate (\\d+)\\S* (\\w)"};
    double own_size = gibibytes(&own, text);
    return own_size >= 0 && own_size + gibibytes(&wanted, text) < gibibytes(&total, text) / 3;
}

static void adopt(struct log_fault *fault, struct signature_match match, const char *text)
{
    fault->match = match;
    fault->meaning = match.signature->meaning;
    if (fault->meaning.category == CATEGORY_GPU_OOM && others_fill_the_gpu(text)) {
        fault->meaning.verdict = VERDICT_UNKNOWN;
    }
}

static bool calls_itself_error(const struct line *line)
{
    static struct pattern label = {.source = "(?i)^(?:\\S+: )?(?:fatal(?: error)?|error):"};
    return pattern_find(&label, line->body);
}

void fault_name(struct log_fault *fault, const struct line *line, const char *text)
{
    quote_set(&fault->headline, line->number, text[strspn(text, " \t")] ? text : line->text);
    fault->meaning = unexplained;
    const struct signature *signature = line->found.match.signature;
    if (signature && !(signature->traits & TRAIT_WORDING)) {
        adopt(fault, line->found.match, text);
    } else if (fault->certainty == CERTAINTY_FINAL || calls_itself_error(line)) {
        /* Search the message alone: a prefix such as shape_tree.cc may match a phrase by chance. */
        signature = phrases_find(text, strlen(text)).match.signature;
        if (signature && signature->meaning.verdict == VERDICT_FATAL) {
            fault->meaning = signature->meaning;
        }
    }
}

static const struct exception_row *find_exception(const char *text)
{
    const char *end = text + strcspn(text, ":( ");
    const char *dot = memrchr(text, '.', (size_t)(end - text));
    const char *name = dot ? dot + 1 : text;
    char spaced[48] = " ";
    size_t size = (size_t)(end - name);
    /* Ranks that fail together write "KeyErrorKeyError: : ". */
    const char *first_end = memmem(name, size, "Error", strlen("Error"));
    if (first_end && end - first_end > (ptrdiff_t)strlen("Error") &&
        first_end[strlen("Error")] == *name) {
        size = (size_t)(first_end - name) + strlen("Error");
    }
    if (size + 3 > sizeof spaced) {
        return NULL;
    }
    memcpy(spaced + 1, name, size);
    spaced[size + 1] = ' ';
    for (size_t i = 0; i < COUNT_OF(exception_rows); i++) {
        if (strstr(exception_rows[i].names, spaced)) {
            return &exception_rows[i];
        }
    }
    return NULL;
}

/* The message of a TypeError, ValueError or the like may quote any text, so it may choose the
 * category but never makes the error retryable. The exception is a ValueError from a library that
 * starts with a known phrase: JAX and the Hugging Face libraries report outages that way. */
static bool message_outranks_type(const struct log_fault *fault, const struct phrase_matches *found,
                                  const char *text)
{
    static const char value_error[] = "ValueError: ";
    const struct signature *signature = found->match.signature;
    if (!signature || (signature->traits & (TRAIT_WORDING | TRAIT_WRAPPER)) ||
        strncmp(text, "KeyError", strlen("KeyError")) == 0) {
        return false;
    }
    struct error_meaning meaning = signature->meaning;
    if (meaning.verdict == VERDICT_FATAL || meaning.category == CATEGORY_NUMERICS ||
        (meaning.category == CATEGORY_STORAGE && meaning.verdict == VERDICT_UNKNOWN)) {
        return true;
    }
    return fault->in_library && strncmp(text, value_error, strlen(value_error)) == 0 &&
           found->match_at == text + strlen(value_error);
}

/* The user's own check, such as "socket timeout must be positive", may match a library's phrase by
 * chance. */
static bool is_users_validation_error(const struct log_fault *fault, const char *text)
{
    static struct pattern validation = {
        .source = "(?i)\\b(?:must|should (?:be|not)|unsupported|not (?:supported|allowed|set)|"
                  "(?:invalid|unknown|missing|bad) (?:value|option|argument|key|setting|config))"};
    return fault->raised_by_user && pattern_find(&validation, text);
}

void fault_name_exception(struct log_fault *fault, const struct line *line, const char *text)
{
    quote_set(&fault->headline, line->number, text);
    /* Search the message alone: a prefix such as ProcessGroupNCCL may match a phrase by chance. */
    struct phrase_matches found =
        text == line->text ? line->found : phrases_find(text, strlen(text));
    const struct exception_row *row = find_exception(text);
    fault->exception = row ? row->kind : EXCEPTION_GENERAL;
    if (fault->in_pipe && strstr(text, "FileNotFoundError")) {
        /* The socket of a loader worker that has died, not a file of the user's. */
        fault->exception = EXCEPTION_CONTROL;
        fault->meaning = unexplained;
    } else if (row && !message_outranks_type(fault, &found, text)) {
        fault->meaning = row->meaning;
    } else if (found.match.signature) {
        adopt(fault, found.match, text);
        if (fault->meaning.verdict == VERDICT_RETRY && is_users_validation_error(fault, text)) {
            fault->match = (struct signature_match){0};
            fault->meaning = unexplained;
        }
    } else if (fault->frames > 0 && !fault->raised_by_user) {
        /* A library raised it, and it names no outside cause, so the library is rejecting its
         * input. */
        fault->meaning = (struct error_meaning){CATEGORY_USER_CODE, VERDICT_FATAL, BLAME_ROOT};
    } else {
        fault->meaning = unexplained;
    }
}

static bool ends_in_colon(const char *text)
{
    return *text && text[strlen(text) - 1] == ':';
}

void fault_refine(struct log_fault *fault, struct signature_match match, uint64_t number,
                  const char *text)
{
    const struct signature *offered = match.signature;
    if (!offered || (offered->traits & (TRAIT_WORDING | TRAIT_WRAPPER)) ||
        fault->exception > EXCEPTION_GENERAL || fault_is_specific(fault) ||
        fault_has(fault, TRAIT_WRAPPER)) {
        return;
    }
    bool better;
    if (fault_has(fault, TRAIT_VAGUE)) {
        /* If the general class of the error is fatal, a more specific line cannot make it
         * retryable. */
        better = offered < fault->match.signature && (fault->meaning.verdict != VERDICT_FATAL ||
                                                      offered->meaning.verdict != VERDICT_RETRY);
    } else {
        /* The line may be another thread's, so it makes the error retryable only if the headline
         * ends in a colon, or itself names an outside cause. */
        better = offered->meaning.verdict != VERDICT_RETRY || ends_in_colon(fault->headline.text) ||
                 (fault->match.signature && fault->meaning.verdict == VERDICT_UNKNOWN &&
                  !fault->raised_by_user);
    }
    if (better) {
        adopt(fault, match, text);
        quote_set(&fault->detail, number, text);
    }
}

void fault_complete(struct log_fault *fault, const struct line *line)
{
    if (!fault->detail.number && ends_in_colon(fault->headline.text) &&
        !fault_has(fault, TRAIT_WRAPPER) && line->body[strspn(line->body, "-=*")]) {
        quote_set(&fault->detail, line->number, line->body);
    }
}

/* The first exception is usually the cause, and the next one a failed clean-up. That is not so
 * where the first is of a kind that code raises in order to catch it. */
bool fault_explains(const struct log_fault *earlier, const struct log_fault *later,
                    bool raised_from)
{
    if (!later->headline.number || fault_has(later, TRAIT_WRAPPER)) {
        return true;
    }
    if (!earlier->headline.number || earlier->exception == EXCEPTION_CONTROL ||
        fault_has(earlier, TRAIT_WRAPPER)) {
        return false;
    }
    if (earlier->status) {
        return true;
    }
    bool expected_miss = earlier->exception == EXCEPTION_LOOKUP &&
                         (earlier->frames <= 1 || !earlier->location[0]) &&
                         later->meaning.blame != BLAME_VICTIM;
    if (expected_miss) {
        return false;
    }
    if (fault_is_specific(later) && raised_from) {
        /* The library that wrapped the error knows more: for example, that a reset means a lost
         * peer. */
        return fault_is_specific(earlier) && !fault_has(earlier, TRAIT_COMMON);
    }
    if (fault_is_specific(earlier)) {
        return true;
    }
    if (earlier->meaning.verdict == VERDICT_UNKNOWN) {
        return !fault_is_specific(later) && !(raised_from && later->match.signature);
    }
    return earlier->location[0] || fault_has(earlier, TRAIT_VAGUE);
}

#include "base/text.h"

#include <ctype.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <strings.h>
#include <wchar.h>
#include <wctype.h>

static const char unit_letters[] = "KMGTPE";

/* The power of two that a unit stands for, or -1. */
static int unit_shift(const char *unit, size_t length)
{
	const char *letter = length ? strchr(unit_letters, toupper((unsigned char)*unit)) : NULL;

	if (length == 0 || (length == 1 && toupper((unsigned char)*unit) == 'B'))
		return 0;
	if (letter && (length == 1 || (length == 2 && !strncasecmp(unit + 1, "B", 1)) ||
		       (length == 3 && !strncasecmp(unit + 1, "iB", 2))))
		return 10 * (int)(letter - unit_letters + 1);
	return -1;
}

int parse_size(const char *what, const char *text, uint64_t *bytes, struct error *error)
{
	const char *number = text + strspn(text, " \t");
	const char *unit = number + strspn(number, "0123456789.");
	char *end;
	long double value = strtold(number, &end);
	bool is_number = end == unit && end != number;

	unit += strspn(unit, " \t");
	size_t length = strcspn(unit, " \t\r\n");
	int shift = unit_shift(unit, length);

	if (!is_number || shift < 0 || unit[length + strspn(unit + length, " \t\r\n")])
		return FAIL(error, -EINVAL,
			    "%s: '%s' is not a size; write it like 512K, 4M or 1.5GiB", what, text);
	value *= (long double)(UINT64_C(1) << shift);
	if (value >= 0x1p63L)
		return FAIL(error, -ERANGE, "%s: '%s' is too large; the limit is 8 EiB", what,
			    text);
	*bytes = (uint64_t)value;
	return 0;
}

/* The seconds in a unit, given any prefix of its name; 0 if no unit matches. */
static double unit_seconds(const char *unit, size_t length)
{
	static const struct {
		const char *name;
		double seconds;
	} units[] = { { "seconds", 1 },	     { "secs", 1 },
		      { "minutes", 60 },     { "mins", 60 },
		      { "hours", 3600 },     { "hrs", 3600 },
		      { "days", 24 * 3600 }, { "weeks", 7 * 24 * 3600 } };

	for (size_t i = 0; i < COUNT_OF(units); i++)
		if (!strncasecmp(unit, units[i].name, length))
			return units[i].seconds;
	return 0;
}

bool parse_duration(const char *text, double *seconds)
{
	*seconds = 0;
	for (bool is_first = true; is_first || *text; is_first = false) {
		char *unit;
		double number = strtod(text, &unit);
		size_t length = 0;

		if (unit == text || number < 0)
			return false;
		unit += strspn(unit, " ");
		while (isalpha((unsigned char)unit[length]))
			length++;
		/* "1h30" could mean minutes or seconds. */
		if (!unit_seconds(unit, length) || (!length && (!is_first || *unit)))
			return false;
		*seconds += number * unit_seconds(unit, length);
		text = unit + length + strspn(unit + length, " ");
	}
	return true;
}

struct size_text size_text(uint64_t bytes)
{
	struct size_text out;
	double value = (double)bytes;
	int unit = -1;

	for (; value >= 1024; unit++)
		value /= 1024;
	if (unit < 0)
		snprintf(out.text, sizeof out.text, "%u B", (unsigned)bytes);
	else
		snprintf(out.text, sizeof out.text, "%.4g %ciB", value, unit_letters[unit]);
	return out;
}

static locale_t utf8;

static void load_utf8(void)
{
	utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

char *escape_name(char *out, size_t size, const char *name)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	size_t used = 0;

	pthread_once(&once, load_utf8);
	locale_t before = uselocale(utf8);

	for (size_t left = strlen(name); left && used + 5 <= size;) {
		wchar_t character;
		size_t length = mbrtowc(&character, name, left, &(mbstate_t){ 0 });

		if (length > 4 || !iswprint((wint_t)character)) {
			length = 1;
			used += (size_t)snprintf(out + used, 5, "\\x%02x", (unsigned char)*name);
		} else {
			if (*name == '\\')
				out[used++] = '\\';
			memcpy(out + used, name, length);
			used += length;
		}
		name += length;
		left -= length;
	}
	out[used] = '\0';
	uselocale(before);
	return out;
}

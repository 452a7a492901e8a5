#include "mount_fstab.h"

#include <err.h>
#include <libmount.h>
#include <unistd.h>

#include "cli.h"

#define TIMEOUT_OPTION "x-systemd.device-timeout"

/*
 * systemd waits 90 s for the devices of other filesystems, but also kills a mount after that long.
 */
#define DEFAULT_TIMEOUT (85 * SECOND)
/* Somebody who types the command has plugged the devices in already, or has made a typo. */
#define TERMINAL_TIMEOUT (15 * SECOND)

char *fstab_options(const char *mountpoint)
{
	struct libmnt_table *table = allocated(mnt_new_table());
	struct libmnt_cache *cache = allocated(mnt_new_cache());
	struct libmnt_fs *line = NULL;

	/* With a cache, libmount compares resolved paths too. */
	mnt_table_set_cache(table, cache);
	if (!mnt_table_parse_fstab(table, NULL))
		line = mnt_table_find_target(table, mountpoint, MNT_ITER_FORWARD);

	char *options = allocated(strdup(mnt_fs_get_options(line) ?: ""));

	mnt_unref_cache(cache);
	mnt_unref_table(table);
	return options;
}

/* Returns 0 for an unknown unit. */
static nanos unit_of(const char *name, size_t length)
{
	static const struct {
		nanos time;
		const char *names[5];
	} units[] = {
		{ MICROSECOND, { "us", "usec" } },
		{ MILLISECOND, { "ms", "msec" } },
		{ SECOND, { "", "s", "sec", "second", "seconds" } },
		{ 60 * SECOND, { "m", "min", "minute", "minutes" } },
		{ 3600 * SECOND, { "h", "hr", "hour", "hours" } },
		{ 86400 * SECOND, { "d", "day", "days" } },
	};

	for (size_t i = 0; i < COUNT_OF(units); i++)
		for (size_t j = 0; j < COUNT_OF(units->names) && units[i].names[j]; j++)
			if (strlen(units[i].names[j]) == length &&
			    !strncmp(units[i].names[j], name, length))
				return units[i].time;
	return 0;
}

/* A time span as in systemd.time(7), such as 1min30s. As there, 0 means no limit. */
static bool parse_span(const char *text, nanos *span)
{
	double sum = 0;

	if (!strcmp(text, "infinity"))
		text = "0";
	do {
		char *unit;
		double count = strtod(text, &unit);

		if (unit == text || !(count >= 0))
			return false;
		unit += strspn(unit, " ");

		size_t length = strspn(unit, "abcdefghijklmnopqrstuvwxyz");

		if (!unit_of(unit, length))
			return false;
		sum += count * (double)unit_of(unit, length);
		text = unit + length;
	} while (*text);
	*span = sum > 0 && sum < 0x1p62 ? (nanos)sum : NEVER;
	return true;
}

nanos fstab_device_timeout(const char *mountpoint, const char *options)
{
	char *line = fstab_options(mountpoint), *value = NULL;
	nanos timeout = isatty(STDERR_FILENO) ? TERMINAL_TIMEOUT : DEFAULT_TIMEOUT;
	size_t length = 0;

	if (!mnt_optstr_get_option(options, TIMEOUT_OPTION, &value, &length) ||
	    !mnt_optstr_get_option(line, TIMEOUT_OPTION, &value, &length)) {
		char *text = allocated(strndup(value ?: "", length));

		/* systemd, too, boots on with its default. */
		if (!parse_span(text, &timeout))
			warnx(TIMEOUT_OPTION "=%s is ignored; write it like 30s or 2min", text);
		free(text);
	}
	free(line);
	return timeout;
}

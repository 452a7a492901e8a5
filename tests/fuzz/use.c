#include "use.h"

#include <stdio.h>

#include "admin/restore.h"
#include "check/check.h"
#include "check/report.h"
#include "image.h"
#include "sample.h"
#include "walk.h"

enum use {
	USE_WRITABLE,
	USE_WRITABLE_WITH_LOSS,
	USE_READ_ONLY,
	USE_SALVAGE,
	USE_STICK_ALONE,
	USE_DISK_ALONE,
	USE_RESTORE,
	USE_TWICE,
	USE_CHECK,
	USE_REPAIR,
	USE_REPORT,
	USES,
};

/* In the byte that chooses the sample. */
#define SAMPLE_SCRUBBED 0x80

static bool has_met_damage;

static void hear_log(int priority, const char *line)
{
	(void)priority;
	has_met_damage |= strstr(line, "run check_metafs") != NULL;
	if (getenv("FUZZ_VERBOSE"))
		fprintf(stderr, "%s\n", line);
}

static bool is_explained(int err, const struct error *error)
{
	hear_log(LOG_ERR, error->text);
	return err < 0 && *error->text;
}

static void protect(const struct devices *devices, bool protected)
{
	image_protect(devices->stick, protected);
	image_protect(devices->disk, protected);
	image_protect(devices->journal, protected);
}

static void mount_and_walk(const struct input *input, struct devices devices, bool read_only,
			   bool accept_loss)
{
	struct fs_options options = sample_options();
	struct error error = { "" };
	struct fs *fs;

	options.read_only = read_only;
	options.accept_loss = accept_loss;
	options.salvage = read_only && accept_loss;
	protect(&devices, read_only);

	int err = fs_open(&devices, &options, &fs, &error);

	if (err) {
		MUST(is_explained(err, &error));
	} else {
		walk(fs, input->actions);
		fs_close(fs);
	}
	protect(&devices, false);
}

static void restore(const struct input *input, struct device *disk)
{
	struct devices devices = { .stick = image_new("new stick", SAMPLE_STICK_BYTES),
				   .disk = disk };
	struct format_options options = { .block_bytes = SAMPLE_BLOCK_BYTES,
					  .volume = sample_options() };
	struct restoration restoration;
	struct error error = { "" };
	int err = fs_restore(&devices, &options, &restoration, &error);

	if (err)
		MUST(is_explained(err, &error));
	else
		mount_and_walk(input, devices, false, false);
	device_close(devices.stick);
}

static void report_blocks(const struct input *input, const struct devices *devices)
{
	struct fs_options options = sample_options();
	struct error error = { "" };
	struct report report;

	protect(devices, true);

	int err = report_take(devices, REPORT_HEADERS + input->actions % REPORT_AT_RANDOM, &options,
			      &report, &error);

	if (err)
		MUST(is_explained(err, &error));
	else
		report_free(&report);
}

static void hear_problem(void *context, const struct problem *problem)
{
	(void)context;
	for (const char *at = problem->text; *at; at++)
		MUST((unsigned char)*at >= ' ');
	hear_log(LOG_INFO, problem->text);
}

/* Whether the volume is sound afterwards. */
static bool check(const struct devices *devices, bool repair, bool scrub)
{
	struct check_options options = { .repair = repair,
					 .scrub = scrub,
					 .volume = sample_options(),
					 .on_problem = hear_problem };
	struct check_report report;
	struct error error = { "" };

	hear_log(LOG_INFO, repair ? "repairing" : "checking");
	protect(devices, !repair);

	int err = check_volume(devices, &options, &report, &error);

	protect(devices, false);
	MUST(!err || is_explained(err, &error));
	return !err && !report.left;
}

/* If the checker calls a volume sound, a second check and a mount must agree. */
static void check_and_verify(const struct input *input, const struct devices *devices, bool repair)
{
	if (!check(devices, repair, input->sample & SAMPLE_SCRUBBED))
		return;
	MUST(!repair || check(devices, false, false));
	has_met_damage = false;
	mount_and_walk(input, *devices, false, false);
	MUST(!has_met_damage);
}

void use_devices(const struct input *input, struct devices *devices)
{
	enum use use = input->use % USES;

	log_set_sink(hear_log);
	if (!devices->disk && (use == USE_DISK_ALONE || use == USE_RESTORE))
		use = USE_WRITABLE;
	switch (use) {
	case USE_WRITABLE:
	case USE_WRITABLE_WITH_LOSS:
		mount_and_walk(input, *devices, false, use == USE_WRITABLE_WITH_LOSS);
		break;
	case USE_READ_ONLY:
	case USE_SALVAGE:
		mount_and_walk(input, *devices, true, use == USE_SALVAGE);
		break;
	case USE_STICK_ALONE:
		mount_and_walk(input, (struct devices){ devices->stick, NULL, devices->journal },
			       true, false);
		break;
	case USE_DISK_ALONE:
		mount_and_walk(input, (struct devices){ .disk = devices->disk }, true, true);
		break;
	case USE_RESTORE:
		restore(input, devices->disk);
		break;
	case USE_REPORT:
		report_blocks(input, devices);
		break;
	case USE_CHECK:
	case USE_REPAIR:
		check_and_verify(input, devices, use == USE_REPAIR);
		break;
	case USE_TWICE:
	case USES:
		mount_and_walk(input, *devices, false, true);
		mount_and_walk(input, *devices, false, false);
		break;
	}
	devices_close(devices);
}

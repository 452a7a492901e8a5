#include <err.h>
#include <locale.h>
#include <unistd.h>

#include "admin/discover.h"
#include "base/log.h"
#include "base/text.h"
#include "cli.h"
#include "create_summary.h"
#include "display.h"

static const char help[] =
	"Usage: create_metafs --meta DEV [--data DEV]... [--parity DEV]... [OPTIONS]\n"
	"       create_metafs [OPTIONS] DEV [VOLUME_MB BLOCK_KB [f]]\n"
	"       create_metafs --restore --meta NEW --data DEV [--data DEV]... [OPTIONS]\n"
	"\n"
	"Makes a MetaFS volume, or a new stick for one. DEV is a block device or an image\n"
	"file. With f, the stick is first tested, filled with zeros and timed.\n"
	"\n"
	"      --meta DEV           the stick, for the metadata\n"
	"      --data DEV           a disk for the file contents; up to 32, of any sizes\n"
	"      --parity DEV         a disk for parity, as large as any other; up to 3\n"
	"      --journal DEV        keep the journal there, and not on the stick\n"
	"      --meta-size SIZE     make an image file this large, or use only this much\n"
	"      --data-size SIZE     the same for the disk, or for each missing image\n"
	"      --journal-size SIZE  the same for the journal\n"
	"      --block-size SIZE    the stick's erase block, from 32K to 64M (4M)\n"
	"      --page-size SIZE     the stick's page, from 4K to 1M (16K)\n"
	"      --probe              find those two by timing writes, in under a minute\n"
	"      --extent-size SIZE   the unit of space on a disk, from 4K to 128K (4K)\n"
	"  -L, --label LABEL        a name to mount the volume by\n"
	"  -f, --force              erase a filesystem or partition table that is there;\n"
	"                           with --restore, also do without missing disks\n"
	"      --restore            fill a new stick from the newest shadow on the disks\n"
	"  -h, --help               print this help\n"
	"  -V, --version            print the version\n"
	"\n"
	"A SIZE is written like 512K, 4M or 1.5GiB. See create_metafs(8).\n";

struct command {
	struct provision request;
	uint64_t disk_bytes;	    /* of each */
	struct device_paths parity; /* only its disks */
	bool probe, fill;
};

/* A bare number counts in the operand's unit; "4M" means what it says. */
static uint64_t operand_size(const char *operand, const char *text, const char *unit)
{
	char with_unit[64];
	bool is_bare =
		*text && !text[strspn(text, "0123456789. ")] &&
		snprintf(with_unit, sizeof with_unit, "%s%s", text, unit) < (int)sizeof with_unit;

	return cli_size(operand, is_bare ? with_unit : text);
}

static void take_operands(struct command *command, char **operands, int count)
{
	struct provision *request = &command->request;

	if (!count)
		return;
	if (request->paths.stick || count > 4)
		cli_usage_error("too many arguments: '%s'; give the disk with --data",
				name_text(operands[count - 1]).text);
	request->paths.stick = operands[0];
	if (count == 1)
		return;
	if (count == 2)
		cli_usage_error(
			"'%s' is not expected; give DEV VOLUME_MB BLOCK_KB, or --meta DEV --data DEV",
			name_text(operands[1]).text);
	if (request->format.stick_bytes || request->format.block_bytes)
		cli_usage_error(
			"VOLUME_MB and BLOCK_KB stand for --meta-size and --block-size; give each size once");
	request->format.stick_bytes = operand_size("VOLUME_MB", operands[1], "M");
	request->format.block_bytes = operand_size("BLOCK_KB", operands[2], "K");
	command->fill = count == 4;
	if (command->fill && strcmp(operands[3], "f") != 0)
		cli_usage_error("'%s' is not expected; the last argument can only be f",
				name_text(operands[3]).text);
}

static void refuse_query(const char *target)
{
	if (target && discover_is_query(target))
		cli_usage_error("%s: name a device that is to be formatted by its path",
				name_text(target).text);
}

static void check_combination(const struct command *command)
{
	const struct device_paths *paths = &command->request.paths;
	const struct format_options *format = &command->request.format;

	if (!paths->stick)
		cli_usage_error("no stick is given; add --meta DEV");
	if (command->parity.disk_count && command->request.restore)
		cli_usage_error(
			"--restore adds no parity; name the volume's parity disks with --data too");
	if (command->parity.disk_count && !paths->disk_count)
		cli_usage_error("--parity would have nothing to protect; add --data DEV");
	if (command->parity.disk_count > MAX_PARITY_DISKS)
		cli_usage_error("--parity is given %zu times; a volume has at most %d parity disks",
				command->parity.disk_count, MAX_PARITY_DISKS);
	if (command->disk_bytes && !paths->disk_count)
		cli_usage_error("--data-size needs --data DEV");
	if (format->journal_bytes && !paths->journal)
		cli_usage_error("--journal-size needs --journal DEV");
	if (command->probe && (format->block_bytes || format->page_bytes))
		cli_usage_error(
			"--probe finds the block and page size; leave it out, or leave them out");
	refuse_query(paths->stick);
	refuse_query(paths->journal);
	if (!command->request.restore) {
		if (paths->disk_count > MAX_DISKS)
			cli_usage_error("--data is given %zu times; a volume has at most %d disks",
					paths->disk_count, MAX_DISKS);
		for (size_t i = 0; i < paths->disk_count; i++)
			refuse_query(paths->disks[i]);
		return;
	}
	if (!paths->disk_count)
		cli_usage_error("--restore needs the volume's disk; add --data DEV");
	if (format->label || command->disk_bytes || format->sector_bytes)
		cli_usage_error(
			"--restore keeps the volume's label and disk as they are; leave out --label, --data-size and --extent-size");
}

/* They are numbered after the data disks, wherever they stand on the command line. */
static void append_parity_disks(struct command *command)
{
	struct device_paths *paths = &command->request.paths;

	for (size_t i = 0; i < command->parity.disk_count; i++) {
		refuse_query(command->parity.disks[i]);
		if (paths->disk_count == MAX_DISKS)
			cli_usage_error(
				"--data and --parity name too many disks; a volume has at most %d",
				MAX_DISKS);
		paths->disks[paths->disk_count++] = command->parity.disks[i];
	}
	command->request.format.parity_count = command->parity.disk_count;
}

static const char *path_of(const char *option, const char *before)
{
	if (!*optarg)
		cli_usage_error("%s needs a device", option);
	if (before)
		cli_usage_error("%s is given twice; a volume has only one", option);
	return optarg;
}

static void parse_arguments(struct command *command, int argc, char **argv)
{
	static const struct option options[] = {
		{ "meta", required_argument, NULL, 'M' },
		{ "data", required_argument, NULL, 'D' },
		{ "parity", required_argument, NULL, 'R' },
		{ "journal", required_argument, NULL, 'J' },
		{ "meta-size", required_argument, NULL, 'm' },
		{ "data-size", required_argument, NULL, 'd' },
		{ "journal-size", required_argument, NULL, 'j' },
		{ "block-size", required_argument, NULL, 'b' },
		{ "page-size", required_argument, NULL, 'p' },
		{ "extent-size", required_argument, NULL, 'e' },
		{ "label", required_argument, NULL, 'L' },
		{ "force", no_argument, NULL, 'f' },
		{ "probe", no_argument, NULL, 'P' },
		{ "restore", no_argument, NULL, 'r' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	struct device_paths *paths = &command->request.paths;
	struct format_options *format = &command->request.format;
	struct error error;

	for (int option; (option = getopt_long(argc, argv, "L:fhV", options, NULL)) != -1;) {
		switch (option) {
		case 'M':
			paths->stick = path_of("--meta", paths->stick);
			break;
		case 'D':
			if (device_paths_add_disk(paths, path_of("--data", NULL), &error))
				cli_usage_error("%s", name_text(error.text).text);
			break;
		case 'R':
			if (device_paths_add_disk(&command->parity, path_of("--parity", NULL),
						  &error))
				cli_usage_error("%s", name_text(error.text).text);
			break;
		case 'J':
			paths->journal = path_of("--journal", paths->journal);
			break;
		case 'm':
			format->stick_bytes = cli_size("--meta-size", optarg);
			break;
		case 'd':
			command->disk_bytes = cli_size("--data-size", optarg);
			break;
		case 'j':
			format->journal_bytes = cli_size("--journal-size", optarg);
			break;
		case 'b':
			format->block_bytes = cli_size("--block-size", optarg);
			break;
		case 'p':
			format->page_bytes = cli_size("--page-size", optarg);
			break;
		case 'e':
			format->sector_bytes = cli_size("--extent-size", optarg);
			break;
		case 'L':
			format->label = optarg;
			break;
		case 'f':
			command->request.force = true;
			break;
		case 'P':
			command->probe = true;
			break;
		case 'r':
			command->request.restore = true;
			break;
		case 'h':
			cli_help(help);
		case 'V':
			cli_version("create_metafs");
		default:
			cli_bad_option();
		}
	}
	take_operands(command, argv + optind, argc - optind);
	check_combination(command);
	append_parity_disks(command);
	/* Among several disks, one that exists has a size of its own. */
	for (size_t i = 0; i < paths->disk_count; i++)
		if (paths->disk_count == 1 || access(paths->disks[i], F_OK))
			format->disk_bytes[i] = command->disk_bytes;
	format->may_leave_disks_out = command->request.force;
}

static int probe_stick(struct provision *request, const struct devices *devices,
		       const struct layout *layout, struct runtime *runtime, struct error *error)
{
	const char *name = devices->stick->name;
	struct flash_geometry found;

	if (isatty(STDERR_FILENO))
		fprintf(stderr, "Timing writes to %s, for up to a minute...\n",
			name_text(name).text);

	int err = probe_geometry(devices->stick, layout->stick_bytes, runtime, &found, error);

	if (err)
		return err;
	summarize_probe(name, &found);
	if (!provision_adopt_geometry(request, devices, found.erase_bytes, found.page_bytes))
		display_field("Probe", "the volume does not fit with those; using the defaults");
	return 0;
}

static void show_fill_progress(void *context, const char *activity, uint64_t done, uint64_t total)
{
	struct cli_progress *progress = context;

	progress->activity = activity;
	cli_show_progress(progress, done, total);
}

static int fill_stick(struct device *stick, const struct layout *layout, struct runtime *runtime,
		      struct error *error)
{
	struct cli_progress progress = { 0 };
	struct fill_plan plan = { .bytes = layout->stick_bytes,
				  .block_bytes = layout->superblocks.stick.block_bytes,
				  .boundary_offset = layout->superblocks.stick.first_block_offset,
				  .runtime = runtime,
				  .progress = show_fill_progress,
				  .context = &progress };
	struct fill_result result;
	int err = fill_device(stick, &plan, &result, error);

	if (!err)
		summarize_fill(&result);
	fill_result_free(&result);
	return err;
}

/* A search may have turned up former members, which the restore has left alone. */
static struct devices members_of(const struct devices *devices, const struct layout *layout)
{
	struct devices members = *devices;

	for (size_t i = 0; i < devices->disk_count; i++)
		if (!layout->disk_bytes[i])
			devices_drop_disk(&members, devices->disks[i]);
	return members;
}

static int make_volume(const struct provision *request, const struct devices *devices,
		       struct error *error)
{
	struct cli_progress progress = { .activity = "Restoring" };
	struct format_options format = request->format;
	struct restoration result;
	struct stick_capacity capacity;

	format.volume = (struct fs_options){ .progress = cli_show_progress, .context = &progress };

	int err = request->restore ? fs_restore(devices, &format, &result, error) :
				     fs_format(devices, &format, &result.layout, error);

	if (err)
		return err;
	if (request->restore)
		summarize_restoration(&result);

	struct devices members = members_of(devices, &result.layout);

	err = provision_mark(&members, error);
	if (!err)
		err = provision_read_capacity(devices, &capacity, error);
	if (!err)
		summarize_volume(devices, &result.layout, &capacity);
	return err;
}

/* Searches for the disks only: a search for the stick would find the one being replaced. */
static int find_disks(struct device_paths *paths, struct error *error)
{
	static struct discovery discovery;
	struct device_paths disks = *paths;

	disks.stick = disks.journal = NULL;

	int err = discover_devices(&disks, &discovery, error);

	disks.stick = paths->stick;
	disks.journal = paths->journal;
	*paths = disks;
	return err;
}

/* Goes by size, because the kernel's "rotational" flag is set for USB sticks too. */
static void warn_if_swapped(const struct devices *devices, const struct layout *layout)
{
	for (size_t i = 0; i < devices->disk_count; i++)
		if (layout->stick_bytes > layout->disk_bytes[i]) {
			warnx("--meta %s (%s) is larger than --data %s (%s), which gets the file contents; if they are swapped, format again with --force",
			      name_text(devices->stick->name).text,
			      size_text(layout->stick_bytes).text,
			      name_text(devices->disks[i]->name).text,
			      size_text(layout->disk_bytes[i]).text);
			return;
		}
}

/* The summary says which disks have been added. */
static void log_all_but_notices(int priority, const char *line)
{
	if (priority != LOG_NOTICE)
		warnx("%s", line);
}

int main(int argc, char **argv)
{
	struct command command = { .request.format = { .uid = getuid(), .gid = getgid() } };
	struct runtime runtime;
	struct devices devices = { 0 };
	struct layout layout;
	struct error error;
	int failure = EXIT_FAILURE;

	setlocale(LC_CTYPE, "");
	parse_arguments(&command, argc, argv);
	if (command.parity.disk_count)
		log_set_sink(log_all_but_notices);
	runtime_init(&runtime);

	int err = command.request.restore ? find_disks(&command.request.paths, &error) : 0;

	if (!err)
		err = provision_devices(&command.request, &devices, &layout, &error);
	if (!err)
		devices_warn_of_dropped_flushes(&devices);
	if (!err && !command.request.restore)
		warn_if_swapped(&devices, &layout);
	if (!err && command.probe)
		err = probe_stick(&command.request, &devices, &layout, &runtime, &error);
	if (!err && command.fill) {
		err = fill_stick(devices.stick, &layout, &runtime, &error);
		failure = err && err != -ENOMEM ? EXIT_DAMAGE : failure;
	}
	if (!err)
		err = make_volume(&command.request, &devices, &error);
	devices_close(&devices);
	fflush(stdout);
	if (err)
		warnx("%s", name_text(error.text).text);
	return err ? failure : EXIT_SUCCESS;
}

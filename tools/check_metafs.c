#include <err.h>

#include "admin/discover.h"
#include "block_report.h"
#include "check_output.h"

static const char help[] =
	"Usage: check_metafs --meta DEV [--data DEV]... [--journal DEV] [--scrub] [--repair] [--json]\n"
	"       check_metafs DEV 1|2|3|4 [--json]\n"
	"       check_metafs [-a|-p|-y|-n] [-f] DEV\n"
	"\n"
	"Checks a MetaFS volume that is not mounted. Without --repair, nothing is written.\n"
	"\n"
	"      --meta DEV       the stick that holds the metadata; a lone DEV means the same\n"
	"      --data DEV       a disk that holds file contents; without --meta, the shadows are checked\n"
	"      --journal DEV    the journal, if it is not on the stick\n"
	"      --scrub          also read all file contents and parity, and name each damaged file\n"
	"  -y, --repair         repair what can be repaired; with --scrub, also heal from parity\n"
	"      --lose-metadata  repair even if that gives up what a missing disk might have healed\n"
	"      --json           print JSON\n"
	"  -a, -p               do nothing, since a mount recovers by itself;\n"
	"                       with -f, check, and repair only if all can be healed from second copies\n"
	"  -f                   see -a\n"
	"  -n                   do not repair\n"
	"  -r, -v, -C[FD]       ignored; fsck(8) may pass them on\n"
	"  -h, --help           print this help\n"
	"  -V, --version        print the version\n"
	"\n"
	"The second form reports on the stick's blocks:\n"
	"  1  fill rates, and the time to read each header\n"
	"  2  the time to read whole blocks, in order\n"
	"  3  the time to read each header, then its content\n"
	"  4  the time to read whole blocks, in random order\n"
	"\n"
	"Exit status: 0 clean, 1 repaired, 4 problems left, 8 could not check, 16 bad usage.\n"
	"See check_metafs(8).\n";

struct request_line {
	struct device_paths paths;
	bool scrub, repair, json, preen, force, never_repair, may_lose_metadata;
	int block_report; /* 0 for a check */
};

static void take_disk(struct request_line *line, const char *path)
{
	struct error error;

	if (device_paths_add_disk(&line->paths, path, &error))
		cli_usage_error("%s", error.text);
}

static void take_operands(struct request_line *line, char **operands, int count)
{
	if (count && !line->paths.stick) {
		line->paths.stick = *operands++;
		count--;
	}
	if (count > 1)
		cli_usage_error("too many arguments: '%s'; give the disk with --data",
				operands[count - 1]);
	if (!line->paths.stick && !line->paths.disk_count)
		cli_usage_error("no device is given; add --meta DEV");
	if (!count)
		return;

	const char *report = *operands;

	if (strlen(report) != 1 || !strchr("1234", *report))
		cli_usage_error(
			"'%s' is not a report: use 1, 2, 3 or 4, or give the disk with --data",
			report);
	if (line->paths.disk_count || line->scrub || line->repair || line->preen)
		cli_usage_error(
			"report %s only reads the stick; it takes --journal and --json only",
			report);
	line->block_report = *report - '0';
}

static void parse_arguments(struct request_line *line, int argc, char **argv)
{
	static const struct option options[] = {
		{ "meta", required_argument, NULL, 'M' },
		{ "data", required_argument, NULL, 'D' },
		{ "journal", required_argument, NULL, 'J' },
		{ "scrub", no_argument, NULL, 'S' },
		{ "repair", no_argument, NULL, 'y' },
		{ "lose-metadata", no_argument, NULL, 'L' },
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "apynfrvC::hV", options, NULL)) != -1;) {
		switch (option) {
		case 'M':
			line->paths.stick = optarg;
			break;
		case 'D':
			take_disk(line, optarg);
			break;
		case 'J':
			line->paths.journal = optarg;
			break;
		case 'S':
			line->scrub = true;
			break;
		case 'y':
			line->repair = true;
			break;
		case 'L':
			line->may_lose_metadata = true;
			break;
		case 'j':
			line->json = true;
			break;
		case 'a':
		case 'p':
			line->preen = true;
			break;
		case 'f':
			line->force = true;
			break;
		case 'n':
			line->never_repair = true;
			break;
		case 'r':
		case 'v':
		case 'C':
			break;
		case 'h':
			cli_help(help);
		case 'V':
			cli_version("check_metafs");
		default:
			cli_bad_option();
		}
	}
	if (line->never_repair && line->repair)
		cli_usage_error("-n and --repair (-y) contradict each other; leave one out");
	if (line->may_lose_metadata && !line->repair)
		cli_usage_error("--lose-metadata is for a repair; add --repair");
	take_operands(line, argv + optind, argc - optind);
}

static bool repairs(const struct request_line *line)
{
	return line->repair || (line->preen && !line->never_repair);
}

/* Leaves the devices open, since the report points to some. */
static int check(struct request_line *line, struct devices *devices, struct check_output *output,
		 struct check_report *report, struct error *error)
{
	static struct discovery discovery;
	struct check_options options = {
		.scrub = line->scrub,
		.repair = repairs(line),
		.only_healing = !line->repair,
		.may_lose_metadata = line->may_lose_metadata,
		.on_problem = check_output_problem,
		.progress = check_output_progress,
		.context = output,
	};

	discovery.disk_is_optional = !options.scrub && !options.repair;

	int err = discover_devices(&line->paths, &discovery, error);

	if (!err)
		err = devices_open(&line->paths, options.repair ? DEVICE_WRITE : DEVICE_READ,
				   devices, error);
	if (err)
		return err;
	output->device = devices_first(devices)->name;
	output->scrubs = options.scrub;
	output->repairs = line->repair;
	return check_volume(devices, &options, report, error);
}

static int exit_status(const struct request_line *line, const struct check_report *report, int err)
{
	if (err)
		return err == -EUCLEAN ? EXIT_DAMAGE : EXIT_TROUBLE;

	/* The records can be checked without any disk, but these two have left work undone. */
	bool is_incomplete = report->missing_disks && (line->scrub || repairs(line));
	int status = report->left ? EXIT_DAMAGE : report->problems ? EXIT_REPAIRED : EXIT_SUCCESS;

	return status | (is_incomplete ? EXIT_TROUBLE : 0);
}

int main(int argc, char **argv)
{
	struct request_line line = { 0 };
	struct check_report report = { 0 };
	struct devices devices = { 0 };
	struct check_output output;
	struct error error;

	parse_arguments(&line, argc, argv);
	if (line.block_report)
		return run_block_report(line.paths, line.block_report, line.json);
	if (line.preen && !line.force && !line.repair && !line.scrub && !line.json)
		return EXIT_SUCCESS;
	check_output_begin(&output, line.json);

	int err = check(&line, &devices, &output, &report, &error);
	int status = exit_status(&line, &report, err);

	check_output_end(&output, &report, status, err ? &error : NULL);
	devices_close(&devices);
	if (fflush(stdout) || ferror(stdout)) {
		warnx("the report could not be written to standard output");
		status |= EXIT_TROUBLE;
	}
	return status;
}

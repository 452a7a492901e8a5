#include <err.h>

#include "admin/discover.h"
#include "block_report.h"
#include "check_output.h"

static const char help[] =
	"Usage: check_metafs --meta DEV [--data DEV] [--journal DEV] [--scrub] [--repair] [--json]\n"
	"       check_metafs DEV 1|2|3|4 [--json]\n"
	"       check_metafs [-a|-p|-y|-n] [-f] DEV\n"
	"\n"
	"Checks a MetaFS volume that is not mounted. Without --repair, nothing is written.\n"
	"\n"
	"      --meta DEV     the stick that holds the metadata; a lone DEV means the same\n"
	"      --data DEV     the disk that holds the file contents; alone, its shadow is checked\n"
	"      --journal DEV  the journal, if it is not on the stick\n"
	"      --scrub        also read all file contents, and name each damaged file\n"
	"  -y, --repair       repair what can be repaired\n"
	"      --json         print JSON\n"
	"  -a, -p             do nothing, since a mount recovers by itself;\n"
	"                     with -f, check, and repair only if all can be healed from second copies\n"
	"  -f                 see -a\n"
	"  -n                 do not repair\n"
	"  -r, -v, -C[FD]     ignored; fsck(8) may pass them on\n"
	"  -h, --help         print this help\n"
	"  -V, --version      print the version\n"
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
	bool scrub, repair, json, preen, force, never_repair;
	int block_report; /* 0 for a check */
};

static void take_operands(struct request_line *line, char **operands, int count)
{
	if (count && !line->paths.stick) {
		line->paths.stick = *operands++;
		count--;
	}
	if (count > 1)
		cli_usage_error("too many arguments: '%s'; give the disk with --data",
				operands[count - 1]);
	if (!line->paths.stick && !line->paths.disk)
		cli_usage_error("no device is given; add --meta DEV");
	if (!count)
		return;

	const char *report = *operands;

	if (strlen(report) != 1 || !strchr("1234", *report))
		cli_usage_error(
			"'%s' is not a report: use 1, 2, 3 or 4, or give the disk with --data",
			report);
	if (line->paths.disk || line->scrub || line->repair || line->preen)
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
			line->paths.disk = optarg;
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
	take_operands(line, argv + optind, argc - optind);
}

static int check(struct request_line *line, struct check_output *output,
		 struct check_report *report, struct error *error)
{
	static struct discovery discovery;
	struct check_options options = {
		.scrub = line->scrub,
		.repair = line->repair || (line->preen && !line->never_repair),
		.only_healing = !line->repair,
		.on_problem = check_output_problem,
		.progress = check_output_progress,
		.context = output,
	};
	struct devices devices;

	discovery.disk_is_optional = !options.scrub && !options.repair;

	int err = discover_devices(&line->paths, &discovery, error);

	if (!err)
		err = devices_open(&line->paths, options.repair ? DEVICE_WRITE : DEVICE_READ,
				   &devices, error);
	if (err)
		return err;
	output->device = line->paths.stick ? line->paths.stick : line->paths.disk;
	output->scrubs = options.scrub;
	output->repairs = line->repair;
	err = check_volume(&devices, &options, report, error);
	devices_close(&devices);
	return err;
}

int main(int argc, char **argv)
{
	struct request_line line = { 0 };
	struct check_report report = { 0 };
	struct check_output output;
	struct error error;

	parse_arguments(&line, argc, argv);
	if (line.block_report)
		return run_block_report(line.paths, line.block_report, line.json);
	if (line.preen && !line.force && !line.repair && !line.scrub && !line.json)
		return EXIT_SUCCESS;
	check_output_begin(&output, line.json);

	int err = check(&line, &output, &report, &error);
	int status = err && err != -EUCLEAN ? EXIT_TROUBLE :
		     err || report.left	    ? EXIT_DAMAGE :
		     report.problems	    ? EXIT_REPAIRED :
					      EXIT_SUCCESS;

	check_output_end(&output, &report, status, err ? &error : NULL);
	if (fflush(stdout) || ferror(stdout)) {
		warnx("the report could not be written to standard output");
		status |= EXIT_TROUBLE;
	}
	return status;
}

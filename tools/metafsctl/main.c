#include <locale.h>

#include "metafsctl.h"

static const char usage[] =
	"Usage: metafsctl status MOUNTPOINT [--json]\n"
	"       metafsctl list [--json]\n"
	"       metafsctl scrub MOUNTPOINT [--restart] [--json]\n"
	"       metafsctl grow MOUNTPOINT [--json]\n"
	"       metafsctl extents FILE [--json]\n"
	"       metafsctl extract --data DEV [--meta DEV] [--salvage] [--json] DEST [PATH...]\n"
	"\n"
	"Watch and look after a MetaFS volume.\n"
	"\n"
	"  status   show health, space, wear and streams, without waking the disk\n"
	"  list     show every MetaFS device here; it reads each disk, and so wakes it\n"
	"  scrub    verify all files while in use; Ctrl-C stops it, and the next run goes on\n"
	"  grow     use the added space of a stick or disk that has been enlarged\n"
	"  extents  show where a file lies on the disk\n"
	"  extract  copy files out of a volume that is not mounted; the disk is enough\n"
	"\n"
	"      --json         print JSON\n"
	"      --restart      scrub from the beginning\n"
	"      --data DEV     the data disk\n"
	"      --meta DEV     the metadata stick, if there still is one\n"
	"      --journal DEV  the stick's journal, if it is elsewhere\n"
	"      --salvage      also copy what there is of damaged files\n"
	"  -h, --help         print this help\n"
	"  -V, --version      print the version\n"
	"\n"
	"Exit status: 0 all is well, 4 unhealthy or damaged, 8 failed, 16 bad usage, 32 stopped.\n";

struct command {
	const char *name, *operand; /* NULL if it takes none */
	int (*run)(const struct arguments *arguments);
};

static const struct command commands[] = {
	{ "status", "MOUNTPOINT", command_status }, { "scrub", "MOUNTPOINT", command_scrub },
	{ "grow", "MOUNTPOINT", command_grow },	    { "extents", "FILE", command_extents },
	{ "extract", "DEST", command_extract },	    { "list", NULL, command_list },
};

static struct arguments parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "restart", no_argument, NULL, 'r' },
		{ "data", required_argument, NULL, 'd' },
		{ "meta", required_argument, NULL, 'm' },
		{ "journal", required_argument, NULL, 'J' },
		{ "salvage", no_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	struct arguments arguments = { 0 };
	struct error error;

	for (int option; (option = getopt_long(argc, argv, "hV", options, NULL)) != -1;)
		switch (option) {
		case 'j':
			arguments.json = true;
			break;
		case 'r':
			arguments.restart = true;
			break;
		case 'd':
			if (device_paths_add_disk(&arguments.devices, optarg, &error))
				cli_usage_error("%s", error.text);
			break;
		case 'm':
			arguments.devices.stick = optarg;
			break;
		case 'J':
			arguments.devices.journal = optarg;
			break;
		case 's':
			arguments.salvage = true;
			break;
		case 'h':
			cli_help(usage);
		case 'V':
			cli_version("metafsctl");
		default:
			cli_bad_option();
		}
	arguments.operands = argv + optind;
	arguments.operand_count = (size_t)(argc - optind);
	return arguments;
}

static const struct command *take_command(struct arguments *arguments)
{
	char text[256];

	if (!arguments->operand_count--)
		cli_usage_error("name a command: list, status, scrub, grow, extents or extract");

	const char *name = *arguments->operands++;

	for (size_t i = 0; i < COUNT_OF(commands); i++)
		if (!strcmp(name, commands[i].name))
			return &commands[i];
	cli_usage_error("'%s' is no command; use list, status, scrub, grow, extents or extract",
			escape_name(text, sizeof text, name));
}

static void check_arguments(const struct command *command, const struct arguments *arguments)
{
	const struct device_paths *devices = &arguments->devices;

	if (!command->operand && arguments->operand_count)
		cli_usage_error("%s takes no argument", command->name);
	if (command->operand && !arguments->operand_count)
		cli_usage_error("%s needs a %s", command->name, command->operand);
	if (arguments->restart && command->run != command_scrub)
		cli_usage_error("--restart is only for scrub");
	if (command->run == command_extract) {
		if (!devices->disk_count)
			cli_usage_error("extract needs the data disk: add --data DEV");
		if (devices->journal && !devices->stick)
			cli_usage_error("--journal is of use only with --meta");
		return;
	}
	if (devices->disk_count || devices->stick || devices->journal || arguments->salvage)
		cli_usage_error("--data, --meta, --journal and --salvage are only for extract");
	if (arguments->operand_count > 1)
		cli_usage_error("%s takes one %s", command->name, command->operand);
}

int main(int argc, char **argv)
{
	struct arguments arguments = parse_options(argc, argv);
	const struct command *command = take_command(&arguments);

	check_arguments(command, &arguments);
	setlocale(LC_CTYPE, "");

	int status = command->run(&arguments);

	if (fflush(stdout) || ferror(stdout))
		errx(EXIT_TROUBLE, "cannot write the output");
	return status;
}

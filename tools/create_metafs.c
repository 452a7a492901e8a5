#include <err.h>
#include <unistd.h>

#include "base/text.h"
#include "cli.h"
#include "fs/provision.h"

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "meta", required_argument, NULL, 'M' },
		{ "data", required_argument, NULL, 'D' },
		{ "journal", required_argument, NULL, 'J' },
		{ "meta-size", required_argument, NULL, 'm' },
		{ "data-size", required_argument, NULL, 'd' },
		{ "journal-size", required_argument, NULL, 'j' },
		{ "block-size", required_argument, NULL, 'b' },
		{ "page-size", required_argument, NULL, 'p' },
		{ "extent-size", required_argument, NULL, 'e' },
		{ "label", required_argument, NULL, 'L' },
		{ "force", no_argument, NULL, 'f' },
		{ "restore", no_argument, NULL, 'r' },
		{ 0 },
	};
	struct provision request = { .format = { .uid = getuid(), .gid = getgid() } };
	struct restoration result;
	struct devices devices;
	struct error error;

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		switch (option) {
		case 'M':
			request.paths.stick = optarg;
			break;
		case 'D':
			request.paths.disk = optarg;
			break;
		case 'J':
			request.paths.journal = optarg;
			break;
		case 'm':
			request.format.stick_bytes = cli_size("--meta-size", optarg);
			break;
		case 'd':
			request.format.disk_bytes = cli_size("--data-size", optarg);
			break;
		case 'j':
			request.format.journal_bytes = cli_size("--journal-size", optarg);
			break;
		case 'b':
			request.format.block_bytes = cli_size("--block-size", optarg);
			break;
		case 'p':
			request.format.page_bytes = cli_size("--page-size", optarg);
			break;
		case 'e':
			request.format.sector_bytes = cli_size("--extent-size", optarg);
			break;
		case 'L':
			request.format.label = optarg;
			break;
		case 'f':
			request.force = true;
			break;
		case 'r':
			request.restore = true;
			break;
		default:
			cli_bad_option();
		}
	}
	if (!request.paths.stick || (request.restore && !request.paths.disk))
		cli_usage_error("a device is missing");
	if (provision_devices(&request, &devices, &error) ||
	    (request.restore ? fs_restore(&devices, &request.format, &result, &error) :
			       fs_format(&devices, &request.format, &result.layout, &error)))
		errx(EXIT_FAILURE, "%s", error.text);
	devices_close(&devices);
	return EXIT_SUCCESS;
}

/* mount.metafs: fuse_metafs with the command line and the exit status of a mount(8) helper. */
#include <err.h>
#include <mntent.h>
#include <sys/statvfs.h>

#include "cli.h"
#include "fs/discover.h"
#include "fuse/mount.h"
#include "mount_helper.h"
#include "mount_table.h"

/* At boot, nothing makes the mount wait for a USB device that is still spinning up. */
#define PATIENCE (15 * SECOND)

static const char help[] =
	"Usage: mount.metafs DEV MOUNTPOINT [-fnsv] [-N NAMESPACE] [-t TYPE] [-o OPTIONS]\n"
	"\n"
	"Mounts a MetaFS volume for mount(8). DEV is the stick, metafs:UUID=... or metafs:LABEL=...\n"
	"\n"
	"  -f             find the devices, but do not mount\n"
	"  -v             print the devices\n"
	"  -N NAMESPACE   mount in that namespace\n"
	"  -o OPTIONS     mount options; see metafs(5)\n"
	"  -n, -s, -t     ignored\n"
	"  -h, --help     print this help\n"
	"  -V, --version  print the version\n";

static struct mount_request request;
static bool is_fake, is_verbose;

static void take_options(char *text)
{
	struct error error;

	if (hasmntopt(&(struct mntent){ .mnt_opts = text }, "remount"))
		errx(EXIT_MOUNT_FAILURE,
		     "options cannot be changed while mounted; unmount the volume and mount it again");
	if (mount_parse_options(&request, text, &error))
		errx(EXIT_MOUNT_FAILURE, "%s", error.text);
}

static void parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "fnsvN:t:o:hV", options, NULL)) != -1;) {
		switch (option) {
		case 'f':
			is_fake = true;
			break;
		case 'v':
			is_verbose = true;
			break;
		case 'N':
			helper_enter_namespace(optarg);
			break;
		case 'o':
			take_options(optarg);
			break;
		case 'n':
		case 's':
		case 't':
			break;
		case 'h':
			cli_help(help);
		case 'V':
			cli_version("mount.metafs");
		default:
			cli_bad_option();
		}
	}
	if (argc - optind != 2)
		cli_usage_error("give a device and a mount point");
	if (!request.paths.stick)
		request.paths.stick = argv[optind];
	request.mountpoint = argv[optind + 1];
}

/* A mount whose daemon has died stays in the table, but no longer answers statvfs. */
static bool is_being_served(void)
{
	struct libmnt_table *table = mount_table_read(EXIT_MOUNT_FAILURE);
	struct libmnt_fs *mount = mount_table_find(table, request.mountpoint);
	struct statvfs room;
	bool is_served = mount &&
			 device_paths_coincide(mnt_fs_get_source(mount), request.paths.stick) &&
			 !statvfs(request.mountpoint, &room);

	mnt_unref_table(table);
	return is_served;
}

int main(int argc, char **argv)
{
	static struct discovery discovery = { .patience = PATIENCE };
	const struct device_paths *paths = &request.paths;
	struct error error;

	role_use_mount_options();
	parse_arguments(argc, argv);
	discovery.disk_is_optional = request.volume.read_only || request.volume.salvage;
	if (discover_devices(&request.paths, &discovery, &error))
		errx(EXIT_MOUNT_FAILURE, "%s", error.text);
	if (is_verbose) {
		printf("%s: metadata on %s, payload on %s, journal on %s\n", request.mountpoint,
		       paths->stick, paths->disk ?: "no device", paths->journal ?: paths->stick);
		fflush(stdout);
	}

	/* `mount -a` cannot tell that a line with a UUID is mounted already. */
	if (is_fake || is_being_served())
		return EXIT_SUCCESS;
	if (mount_serve(&request, &error))
		errx(EXIT_MOUNT_FAILURE, "%s", error.text);
	return EXIT_SUCCESS;
}

/* mount.metafs: fuse_metafs with the command line and the exit status of a mount(8) helper. */
#include <err.h>
#include <libmount.h>
#include <unistd.h>

#include "admin/discover.h"
#include "cli.h"
#include "fuse/mount.h"
#include "mount_existing.h"
#include "mount_fstab.h"
#include "mount_helper.h"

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
static const char *device;
static char *all_options; /* of every -o, on the heap */
static bool is_fake, is_verbose;

static void add_options(const char *text)
{
	char *joined;

	if (asprintf(&joined, "%s%s%s", all_options ?: "", all_options ? "," : "", text) < 0)
		errx(EXIT_MOUNT_FAILURE, "out of memory");
	free(all_options);
	all_options = joined;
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
			add_options(optarg);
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
	device = argv[optind];
	request.mountpoint = argv[optind + 1];
}

static void print_devices(const struct device_paths *paths)
{
	printf("%s: metadata on %s, file contents on %s", request.mountpoint, paths->stick,
	       paths->disk_count ? paths->disks[0] : "no device");
	for (size_t i = 1; i < paths->disk_count; i++)
		printf(" and %s", paths->disks[i]);
	printf(", journal on %s\n", paths->journal ?: paths->stick);
	fflush(stdout);
}

static int mount_volume(struct error *error)
{
	static struct discovery discovery;
	struct device_paths *paths = &request.paths;

	discovery.patience = fstab_device_timeout(request.mountpoint, all_options);

	int err = mount_parse_options(&request, all_options, error);

	if (err)
		return err;
	paths->stick = paths->stick ?: device;
	discovery.disk_is_optional = request.volume.read_only || request.volume.salvage;

	/*
	 * `mount -a` cannot tell that a line with a UUID is mounted, and a search wakes every disk.
	 */
	if (!is_fake && is_mounted_already(request.mountpoint, paths->stick)) {
		if (is_verbose && find_mounted_devices(request.mountpoint, paths))
			print_devices(paths);
		if (is_verbose)
			printf("%s: already mounted\n", request.mountpoint);
		return 0;
	}
	err = discover_devices(paths, &discovery, error);
	if (!err && is_verbose)
		print_devices(paths);
	return err || is_fake ? err : mount_serve(&request, error);
}

int main(int argc, char **argv)
{
	struct error error;

	role_use_mount_options();
	/*
	 * mount(8) passes on nosuid and nodev, but not suid and dev: those are its defaults, though
	 * not FUSE's.
	 */
	add_options(geteuid() ? "rw" : "suid,dev");
	parse_arguments(argc, argv);

	bool is_remount = !mnt_optstr_get_option(all_options, "remount", NULL, NULL);

	if (is_remount ? remount(request.mountpoint, all_options, is_fake, &error) :
			 mount_volume(&error))
		errx(EXIT_MOUNT_FAILURE, "%s", error.text);
	return EXIT_SUCCESS;
}

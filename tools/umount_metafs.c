/* umount.metafs: the kernel does not wait for a FUSE daemon's last writes, so this helper does. */
#include <err.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "device/device.h"
#include "mount_helper.h"

#define UMOUNT "/bin/umount"

static const char help[] =
	"Usage: umount.metafs MOUNTPOINT [-flnrv] [-N NAMESPACE] [-t TYPE]\n"
	"\n"
	"Unmounts a MetaFS volume for umount(8), and returns once its devices are safe to pull.\n"
	"\n"
	"  -l              detach it now, and do not wait\n"
	"  -f, -n, -r, -v  as for umount(8)\n"
	"  -N NAMESPACE    unmount in that namespace\n"
	"  -t TYPE         ignored\n"
	"  -h, --help      print this help\n"
	"  -V, --version   print the version\n";

/* umount(8) knows who may unmount what; its -i keeps it from calling this program again. */
static char flags[sizeof "-iflnrv"] = "-i";

static char *parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "flnrvN:t:hV", options, NULL)) != -1;) {
		switch (option) {
		case 'f':
		case 'l':
		case 'n':
		case 'r':
		case 'v':
			if (!strchr(flags, option))
				flags[strlen(flags)] = (char)option;
			break;
		case 'N':
			helper_enter_namespace(optarg);
			break;
		case 't':
			break;
		case 'h':
			cli_help(help);
		case 'V':
			cli_version("umount.metafs");
		default:
			cli_bad_option();
		}
	}
	if (argc - optind != 1)
		cli_usage_error("give one mount point");
	return argv[optind];
}

static int unmount(char *mountpoint)
{
	char *arguments[] = { "umount", flags, "--", mountpoint, NULL };
	pid_t child;
	int status;

	errno = posix_spawn(&child, UMOUNT, NULL, NULL, arguments, environ);
	if (errno || waitpid(child, &status, 0) < 0)
		err(EXIT_MOUNT_FAILURE, UMOUNT);
	return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_MOUNT_FAILURE;
}

/* Any user can mount with any source, and merely opening some character devices sets them off. */
static bool is_storage(const char *path)
{
	struct stat status;

	return !stat(path, &status) && (S_ISBLK(status.st_mode) || S_ISREG(status.st_mode));
}

int main(int argc, char **argv)
{
	char *mountpoint = parse_arguments(argc, argv), source[PATH_MAX];
	bool is_metafs = helper_find_source(mountpoint, source);
	int status = unmount(mountpoint);

	if (status || !is_metafs || strchr(flags, 'l') || helper_source_is_mounted(source) ||
	    !is_storage(source))
		return status;
	if (device_await_release(source) == -EBUSY)
		warnx("%s is unmounted, but its volume is still in use, perhaps in a container; do not pull its devices yet",
		      mountpoint);
	return EXIT_SUCCESS;
}

/* umount.metafs: the kernel does not wait for a FUSE daemon's last writes, so this helper does. */
#include <err.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "device/device.h"
#include "fuse/exit_watch.h"
#include "mount_helper.h"
#include "mount_table.h"

#define UMOUNT "/bin/umount"
/* Another user's daemon can be any program, and need never end. */
#define STRANGER_MILLISECONDS (600 * 1000)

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

static uid_t owner_of(struct libmnt_fs *mount)
{
	char *owner;

	return mnt_fs_get_option(mount, "user_id", &owner, NULL) ? (uid_t)-1 :
								   (uid_t)strtoul(owner, NULL, 10);
}

static int join_daemon(struct libmnt_fs *mount, struct exit_watch *watch)
{
	return exit_watch_join(watch, mnt_fs_get_devno(mount), mnt_fs_get_source(mount),
			       owner_of(mount));
}

/* If this finds a new mount of the same volume, the old daemon has ended too. */
static bool is_mounted_elsewhere(struct libmnt_fs *gone)
{
	struct libmnt_table *table = mount_table_read(EXIT_MOUNT_FAILURE);
	bool found = false;

	for (struct libmnt_fs *mount = NULL; !found && (mount = mount_table_next(table, mount));)
		found = mnt_fs_get_devno(mount) == mnt_fs_get_devno(gone) &&
			!strcmp(mnt_fs_get_source(mount), mnt_fs_get_source(gone));
	mnt_unref_table(table);
	return found;
}

/* A daemon from before an upgrade, or in another network namespace, shows only its locks. */
static int await_source(const char *source)
{
	return is_storage(source) ? device_await_release(source) : -ENODEV;
}

/* `watch` is NULL if the daemon could not be joined. */
static void await_daemon(struct libmnt_fs *mount, const struct exit_watch *watch,
			 const char *mountpoint)
{
	uid_t owner = owner_of(mount);
	int milliseconds = owner == 0 || owner == getuid() ? -1 : STRANGER_MILLISECONDS;
	int err = watch ? exit_watch_await(watch, milliseconds) :
			  await_source(mnt_fs_get_source(mount));

	if (err == -EBUSY)
		warnx("%s is unmounted, but its volume is still in use, perhaps in a container; do not pull its devices yet",
		      mountpoint);
	else if (err == -ETIMEDOUT)
		warnx("%s is unmounted, but its daemon, which is another user's, has not ended; do not pull its devices yet",
		      mountpoint);
	else if (err)
		warnx("%s is unmounted, but there is no way to wait for its daemon; before pulling its devices, see that metafsctl list shows them idle",
		      mountpoint);
}

int main(int argc, char **argv)
{
	char *mountpoint = parse_arguments(argc, argv);
	struct libmnt_table *table = mount_table_read(EXIT_MOUNT_FAILURE);
	struct libmnt_fs *mount = strchr(flags, 'l') ? NULL : mount_table_find(table, mountpoint);
	struct exit_watch watch;
	bool is_watched = mount && !join_daemon(mount, &watch);
	int status = unmount(mountpoint);

	if (!status && mount && !is_mounted_elsewhere(mount))
		await_daemon(mount, is_watched ? &watch : NULL, mountpoint);
	mnt_unref_table(table);
	return status;
}

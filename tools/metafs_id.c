/*
 * metafs_id: tells udev what a device is, in the words that its blkid uses for other filesystems.
 */
#include <blkid.h>
#include <err.h>
#include <uuid.h>

#include "admin/survey.h"
#include "cli.h"

static const char help[] = "Usage: metafs_id DEV\n"
			   "\n"
			   "Prints the properties of a MetaFS device, for a udev rule to import.\n";

static void print_label(const char *label)
{
	char text[4 * LABEL_MAX_BYTES + 8];

	if (!blkid_safe_string(label, text, sizeof text))
		printf("ID_FS_LABEL=%s\n", text);
	if (!blkid_encode_string(label, text, sizeof text))
		printf("ID_FS_LABEL_ENC=%s\n", text);
}

int main(int argc, char **argv)
{
	struct superblock superblock;
	char uuid[UUID_STR_LEN];

	if (argc != 2)
		cli_usage_error("give one device");
	if (!strcmp(argv[1], "--help"))
		cli_help(help);
	if (survey_peek(argv[1], &superblock))
		errx(EXIT_FAILURE, "%s is not a MetaFS device that this release can read", argv[1]);
	uuid_unparse(superblock.uuid, uuid);
	printf("ID_FS_TYPE=metafs\nID_FS_VERSION=%" PRIu32 "\n", superblock.version);
	printf("ID_FS_UUID=%s\nID_FS_UUID_ENC=%s\n", uuid, uuid);
	if (*superblock.label)
		print_label(superblock.label);
	return EXIT_SUCCESS;
}

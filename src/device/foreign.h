/* Telling what other programs have put on a device from what is MetaFS's own. */
#ifndef METAFS_DEVICE_FOREIGN_H
#define METAFS_DEVICE_FOREIGN_H

#include "device/devices.h"
#include "device/signature.h"

/* Names what a device without a superblock holds. In both, `found` is empty if there is nothing. */
int foreign_find_content(struct device *device, char *found, size_t size);
/* Names what has been made over a device with this superblock; formatters leave one copy alone. */
void foreign_find_reuse(struct device *device, const struct superblock *superblock, char *found,
			size_t size);

/* Goes by the device's end alone, where MetaFS stores no file contents. */
void foreign_find_membership(const char *path, struct membership *membership);
int foreign_refuse_member(const char *path, const struct membership *membership,
			  struct error *error);

#endif

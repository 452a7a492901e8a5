/* Telling what other programs have put on a device from what is MetaFS's own. */
#ifndef METAFS_DEVICE_FOREIGN_H
#define METAFS_DEVICE_FOREIGN_H

#include "device/devices.h"
#include "device/signature.h"

/* Names what a device without a superblock holds. In both, `found` is empty if there is nothing. */
int foreign_find_content(struct device *device, char *found, size_t size);
/*
 * Names what another program has formatted over a device that still has this superblock. Formatters
 * leave one of its two copies intact.
 */
void foreign_find_reuse(struct device *device, const struct superblock *superblock, char *found,
			size_t size);

/* Detects an array member. It looks only at the device's end, which has no file contents. */
void foreign_find_membership(const char *path, struct membership *membership);
int foreign_refuse_member(const char *path, const struct membership *membership,
			  struct error *error);

#endif

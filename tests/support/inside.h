/* For tests that look at, or tamper with, what the modules keep to themselves. */
#ifndef METAFS_S_SUPPORT_INSIDE_H
#define METAFS_S_SUPPORT_INSIDE_H

#include "disk/internal.h"
#include "file/internal.h"
#include "names/internal.h"
#include "shadow/internal.h"
#include "store/internal.h"
#include "volume/internal.h"

#endif

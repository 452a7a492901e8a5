#include "support/memdev.h"

#include <stdatomic.h>

#define PAGE 4096
#define SECTOR 512
#define LEAF_PAGES 1024
#define LEAF_BYTES ((uint64_t)PAGE * LEAF_PAGES)

/* Immutable once it is in a leaf. */
struct page {
	uint8_t data[PAGE]; /* first, since copying is much faster when it is aligned */
	atomic_uint references;
};

struct leaf {
	struct page *pages[LEAF_PAGES];
};

/* One page of a write that has not been flushed. */
struct overwritten {
	uint64_t offset;
	struct page *before, *after;
	bool starts_write;
};

static void *checked(void *memory)
{
	if (!memory)
		abort();
	return memory;
}

static struct page *page_share(struct page *page)
{
	if (page)
		page->references++;
	return page;
}

static void page_release(struct page *page)
{
	if (page && !--page->references)
		free(page);
}

static struct page *page_copy(const void *data)
{
	struct page *page = checked(malloc(sizeof *page));

	page->references = 1;
	if (data)
		memcpy(page->data, data, PAGE);
	else
		memset(page->data, 0, PAGE);
	return page;
}

static const uint8_t *data_at(const struct memdev *memdev, uint64_t offset)
{
	static const uint8_t zeros[PAGE];
	const struct leaf *leaf = memdev->leaves[offset / LEAF_BYTES];
	const struct page *page = leaf ? leaf->pages[offset / PAGE % LEAF_PAGES] : NULL;

	return page ? page->data : zeros;
}

static _Atomic uint64_t editions;

/* Takes over the reference to `page`, and returns that to the page before. */
static struct page *exchange(struct memdev *memdev, uint64_t offset, struct page *page)
{
	struct leaf **leaf = &memdev->leaves[offset / LEAF_BYTES];

	if (!*leaf)
		*leaf = checked(calloc(1, sizeof **leaf));

	struct page *before = (*leaf)->pages[offset / PAGE % LEAF_PAGES];

	(*leaf)->pages[offset / PAGE % LEAF_PAGES] = page;
	memdev->edition = atomic_fetch_add_explicit(&editions, 1, memory_order_relaxed) + 1;
	return before;
}

/* Takes the lock if the request is to be carried out. */
static int begin(struct memdev *memdev, enum memdev_operation operation, const struct iovec *iov,
		 int count, uint64_t offset)
{
	struct memdev_request request = { memdev, operation, offset, 0,
					  operation == MEMDEV_WRITE ? iov->iov_base : NULL };

	for (int i = 0; i < count; i++) {
		assert((uintptr_t)iov[i].iov_base % PAGE == 0 && iov[i].iov_len % PAGE == 0);
		request.length += iov[i].iov_len;
	}
	assert(offset % PAGE == 0);

	if (memdev->is_unplugged)
		return -EIO;

	int verdict = memdev->hook ? memdev->hook(memdev->context, &request) : 0;

	if (verdict)
		return verdict;
	pthread_mutex_lock(&memdev->lock);
	memdev->counts[operation]++;
	if (offset <= memdev->size_bytes && request.length <= memdev->size_bytes - offset)
		return 0;
	pthread_mutex_unlock(&memdev->lock);
	return -EIO;
}

static int memdev_read(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	struct memdev *memdev = (struct memdev *)device;
	int verdict = begin(memdev, MEMDEV_READ, iov, count, offset);

	if (verdict)
		return MIN(verdict, 0);
	for (int i = 0; i < count; i++)
		for (size_t at = 0; at < iov[i].iov_len; at += PAGE, offset += PAGE)
			memcpy((uint8_t *)iov[i].iov_base + at, data_at(memdev, offset), PAGE);
	pthread_mutex_unlock(&memdev->lock);
	return 0;
}

static void write_page(struct memdev *memdev, uint64_t offset, const uint8_t *data, bool is_first)
{
	struct page *page = page_copy(data);

	if (memdev->unflushed_count == memdev->unflushed_capacity) {
		memdev->unflushed_capacity = 2 * memdev->unflushed_capacity + 64;
		memdev->unflushed = checked(reallocarray(
			memdev->unflushed, memdev->unflushed_capacity, sizeof *memdev->unflushed));
	}
	memdev->unflushed[memdev->unflushed_count++] =
		(struct overwritten){ offset, exchange(memdev, offset, page_share(page)), page,
				      is_first };
	memdev->written_bytes += PAGE;
}

static int memdev_write(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	struct memdev *memdev = (struct memdev *)device;
	int verdict = begin(memdev, MEMDEV_WRITE, iov, count, offset);

	if (verdict)
		return MIN(verdict, 0);
	for (int i = 0; i < count; i++)
		for (size_t at = 0; at < iov[i].iov_len; at += PAGE, offset += PAGE)
			write_page(memdev, offset, (const uint8_t *)iov[i].iov_base + at,
				   !i && !at);
	pthread_mutex_unlock(&memdev->lock);
	return 0;
}

static void forget_unflushed(struct memdev *memdev)
{
	for (size_t i = 0; i < memdev->unflushed_count; i++) {
		page_release(memdev->unflushed[i].before);
		page_release(memdev->unflushed[i].after);
	}
	memdev->unflushed_count = 0;
}

static int memdev_flush(struct device *device)
{
	struct memdev *memdev = (struct memdev *)device;
	int verdict = begin(memdev, MEMDEV_FLUSH, NULL, 0, 0);

	if (verdict)
		return MIN(verdict, 0);
	forget_unflushed(memdev);
	pthread_mutex_unlock(&memdev->lock);
	return 0;
}

static int memdev_measure(struct device *device, uint64_t *size_bytes)
{
	*size_bytes = ((struct memdev *)device)->size_bytes;
	return 0;
}

static size_t leaf_count(const struct memdev *memdev)
{
	return div_up(memdev->size_bytes, LEAF_BYTES);
}

static void memdev_close(struct device *device)
{
	struct memdev *memdev = (struct memdev *)device;

	forget_unflushed(memdev);
	for (size_t i = 0; i < leaf_count(memdev); i++) {
		for (size_t j = 0; memdev->leaves[i] && j < LEAF_PAGES; j++)
			page_release(memdev->leaves[i]->pages[j]);
		free(memdev->leaves[i]);
	}
	free(memdev->leaves);
	free(memdev->unflushed);
	free(memdev);
}

struct memdev *memdev_new(const char *name, uint64_t size_bytes)
{
	static const struct device_ops ops = { memdev_read, memdev_write, memdev_flush,
					       memdev_measure, memdev_close };
	struct memdev *memdev = checked(malloc(sizeof *memdev));

	*memdev =
		(struct memdev){ .device = { .ops = &ops, .name = name, .size_bytes = size_bytes },
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .size_bytes = size_bytes };
	memdev->leaves = checked(calloc(leaf_count(memdev) + 1, sizeof(struct leaf *)));
	return memdev;
}

void memdev_enlarge(struct memdev *memdev, uint64_t size_bytes)
{
	struct leaf **leaves =
		checked(calloc(div_up(size_bytes, LEAF_BYTES), sizeof(struct leaf *)));

	pthread_mutex_lock(&memdev->lock);
	memcpy(leaves, memdev->leaves, leaf_count(memdev) * sizeof(struct leaf *));
	free(memdev->leaves);
	memdev->leaves = leaves;
	memdev->size_bytes = size_bytes;
	pthread_mutex_unlock(&memdev->lock);
}

struct memdev *memdev_clone(struct memdev *memdev)
{
	struct memdev *clone = memdev_new(memdev->device.name, memdev->size_bytes);

	pthread_mutex_lock(&memdev->lock);
	clone->edition = memdev->edition;
	for (size_t i = 0; i < leaf_count(memdev); i++) {
		if (!memdev->leaves[i])
			continue;
		clone->leaves[i] = checked(malloc(sizeof(struct leaf)));
		for (size_t j = 0; j < LEAF_PAGES; j++)
			clone->leaves[i]->pages[j] = page_share(memdev->leaves[i]->pages[j]);
	}
	pthread_mutex_unlock(&memdev->lock);
	return clone;
}

enum fate { KEPT, DROPPED, TORN, GARBLED, FATES };

static struct page *tear(const uint8_t *before, const struct page *after, enum fate fate,
			 struct chance *chance)
{
	struct page *page = page_copy(before);
	uint64_t arrived = chance_next(chance), garbled = fate == GARBLED ? chance_next(chance) : 0;

	for (size_t sector = 0; sector < PAGE / SECTOR; sector++)
		if (garbled >> sector & 1)
			chance_fill(chance, page->data + sector * SECTOR, SECTOR);
		else if (arrived >> sector & 1)
			memcpy(page->data + sector * SECTOR, after->data + sector * SECTOR, SECTOR);
	return page;
}

struct memdev *memdev_after_cut(struct memdev *memdev, struct chance *chance)
{
	struct memdev *clone = memdev_clone(memdev);
	const struct overwritten *writes = memdev->unflushed;
	/* Often all writes but one arrive: that is what exposes a missing flush. */
	uint64_t odds_of_harm = chance_below(chance, 2) ? 1 : 4;
	enum fate fate = KEPT;

	for (size_t i = memdev->unflushed_count; i--;)
		page_release(exchange(clone, writes[i].offset, page_share(writes[i].before)));
	for (size_t i = 0; i < memdev->unflushed_count; i++) {
		if (writes[i].starts_write)
			fate = chance_below(chance, odds_of_harm) ? KEPT :
								    chance_below(chance, FATES);

		/* A torn write has whole pages too. */
		enum fate own =
			fate >= TORN && chance_below(chance, 2) ? chance_below(chance, TORN) : fate;

		if (own != DROPPED)
			page_release(exchange(clone, writes[i].offset,
					      own == KEPT ? page_share(writes[i].after) :
							    tear(data_at(clone, writes[i].offset),
								 writes[i].after, own, chance)));
	}
	return clone;
}

void memdev_peek(struct memdev *memdev, void *data, size_t length, uint64_t offset)
{
	for (size_t at = 0, part; at < length; at += part) {
		size_t skip = (offset + at) % PAGE;

		part = MIN(length - at, PAGE - skip);
		memcpy((uint8_t *)data + at, data_at(memdev, offset + at) + skip, part);
	}
}

void memdev_poke(struct memdev *memdev, const void *data, size_t length, uint64_t offset)
{
	for (size_t at = 0, part; at < length; at += part) {
		struct page *page = page_copy(data_at(memdev, offset + at));
		size_t skip = (offset + at) % PAGE;

		part = MIN(length - at, PAGE - skip);
		memcpy(page->data + skip, (const uint8_t *)data + at, part);
		page_release(exchange(memdev, offset + at, page));
	}
}

void memdev_flip(struct memdev *memdev, uint64_t offset)
{
	uint8_t byte;

	memdev_peek(memdev, &byte, 1, offset);
	byte ^= 0x10;
	memdev_poke(memdev, &byte, 1, offset);
}

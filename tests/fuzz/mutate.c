/* Mutates whole edits: a run is too slow to spend on an input that is only shifted by a byte. */
#include "input.h"
#include "support/testing.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

enum mutation { ADD, ADD_NEARBY, ADD_ELSEWHERE, DROP, ALTER, ALTER_HEAD, MUTATIONS };

static void randomize(struct chance *chance, void *data, size_t length)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)data)[i] = (uint8_t)chance_next(chance);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
	struct chance chance = chance_from(seed);

	if (max_size < INPUT_HEAD_BYTES + 2 * sizeof(struct edit))
		return LLVMFuzzerMutate(data, size, max_size);

	struct edit *edits = (struct edit *)(data + INPUT_HEAD_BYTES);
	size_t most = (max_size - INPUT_HEAD_BYTES) / sizeof *edits;
	size_t count = MIN(minus_or_zero(size, INPUT_HEAD_BYTES) / sizeof *edits, most - 1);
	struct edit *chosen = &edits[chance_below(&chance, count)], *added = &edits[count];

	if (size < INPUT_HEAD_BYTES)
		randomize(&chance, data, INPUT_HEAD_BYTES);
	randomize(&chance, added, sizeof *added);
	switch (count ? (enum mutation)chance_below(&chance, MUTATIONS) : ADD) {
	case ADD_NEARBY:
		added->kind = chosen->kind;
		added->index = chosen->index;
		count++;
		break;
	case ADD_ELSEWHERE:
		added->index = chosen->index;
		count++;
		break;
	case ADD:
		count++;
		break;
	case DROP:
		memmove(chosen, chosen + 1, (size_t)(&edits[--count] - chosen) * sizeof *edits);
		break;
	case ALTER:
		LLVMFuzzerMutate((uint8_t *)chosen, sizeof *chosen, sizeof *chosen);
		break;
	case ALTER_HEAD:
	case MUTATIONS:
		randomize(&chance, data + chance_below(&chance, INPUT_HEAD_BYTES), 1);
		break;
	}
	return INPUT_HEAD_BYTES + count * sizeof *edits;
}

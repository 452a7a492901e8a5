#include "base/process.h"

#include <stdio.h>

#include "base/common.h"

static FILE *open_entry(pid_t id, const char *entry)
{
	char path[64];

	snprintf(path, sizeof path, "/proc/%d/%s", id, entry);
	return fopen(path, "re");
}

struct process process_of_thread(pid_t thread)
{
	static const char label[] = "Tgid:";
	struct process process = { .id = thread };
	FILE *entry = open_entry(thread, "status");
	char line[256];

	if (!entry)
		return process;
	while (fgets(line, sizeof line, entry))
		if (!strncmp(line, label, strlen(label)))
			process.id = (pid_t)strtol(line + strlen(label), NULL, 10);
	fclose(entry);

	entry = open_entry(process.id, "comm");
	if (entry) {
		size_t length = fread(process.name, 1, sizeof process.name, entry);

		process.name[minus_or_zero(length, 1)] = '\0'; /* in place of the newline */
		fclose(entry);
	}
	return process;
}

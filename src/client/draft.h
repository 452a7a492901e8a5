/* A file that is written under a hidden name, and takes its real one only when it is whole. */
#ifndef METAFS_CLIENT_DRAFT_H
#define METAFS_CLIENT_DRAFT_H

struct draft {
	int directory_fd;
	char *name;
	char hidden_name[32]; /* empty unless such a file exists */
};

/* Returns the file's descriptor, which the caller closes. Release the draft on failure too. */
int draft_create(struct draft *draft, const char *path);
int draft_publish(struct draft *draft, int fd);
/* Removes the file unless it was published. */
void draft_release(struct draft *draft);

#endif

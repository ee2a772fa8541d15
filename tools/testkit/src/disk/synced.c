// Preloaded into a server, this keeps a copy of what each fsync made durable: a file's bytes, or a
// directory's names. Each copy is named for its inode and birth time, in the directory $SYNCED_COPIES.
// While a file `ignore` there holds a text, syncs of paths that contain it are not recorded.

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NAME_BYTES 96

static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

// Returns 'd' for a directory, 'f' for a file, and 0 if it is gone.
static char identify(int dir, const char *path, char *name) {
  struct statx found;
  if (statx(dir, path, 0, STATX_TYPE | STATX_INO | STATX_BTIME, &found)) return 0;
  snprintf(name, NAME_BYTES, "%llu-%lld-%u", (unsigned long long)found.stx_ino,
           (long long)found.stx_btime.tv_sec, found.stx_btime.tv_nsec);
  return S_ISDIR(found.stx_mode) ? 'd' : 'f';
}

static int is_ignored(const char *copies, const char *source) {
  char path[PATH_MAX], text[NAME_BYTES] = {0}, target[PATH_MAX] = {0};
  snprintf(path, sizeof path, "%s/ignore", copies);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  size_t length = fread(text, 1, sizeof text - 1, file);
  fclose(file);
  return length && readlink(source, target, sizeof target - 1) > 0 && strstr(target, text);
}

static void copy_names(const char *source, FILE *copy) {
  DIR *dir = opendir(source);
  if (!dir) abort();
  char name[NAME_BYTES], kind;
  for (struct dirent *entry; (entry = readdir(dir));) {
    if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
    if ((kind = identify(dirfd(dir), entry->d_name, name))) fprintf(copy, "%c %s %s\n", kind, name, entry->d_name);
  }
  closedir(dir);
}

static void copy_bytes(const char *source, FILE *copy) {
  FILE *file = fopen(source, "re");
  if (!file) abort();
  char bytes[16384];
  for (size_t length; (length = fread(bytes, 1, sizeof bytes, file));) fwrite(bytes, 1, length, copy);
  fclose(file);
}

// The copy is taken before the real sync, and counts only once that has succeeded.
static int sync_and_record(long call, int fd) {
  const char *copies = getenv("SYNCED_COPIES");
  char source[32], name[NAME_BYTES], path[PATH_MAX], next[PATH_MAX];
  snprintf(source, sizeof source, "/proc/self/fd/%d", fd);
  char kind = identify(AT_FDCWD, source, name);
  if (!copies || !kind || is_ignored(copies, source)) return syscall(call, fd);
  snprintf(path, sizeof path, "%s/%s", copies, name);
  snprintf(next, sizeof next, "%s/next-%ld", copies, (long)syscall(SYS_gettid));

  pthread_mutex_lock(&one_at_a_time);
  FILE *copy = fopen(next, "we");
  if (!copy) abort();
  (kind == 'd' ? copy_names : copy_bytes)(source, copy);
  if (fclose(copy)) abort();
  int result = syscall(call, fd), cause = errno;
  if (result ? unlink(next) : rename(next, path)) abort();
  pthread_mutex_unlock(&one_at_a_time);
  errno = cause;
  return result;
}

int fsync(int fd) { return sync_and_record(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_and_record(SYS_fdatasync, fd); }

/* The front of the single file. It unpacks the archive that follows it, once per version, and then
 * becomes the interpreter inside. It changes no environment variable, so commands inherit nothing.
 *
 * build_binary.py defines BUNDLE_ID and ARCHIVE_SIZE, and describes the archive's format.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zstd.h>

#define PREFIX "shiftbell-bundle-"
#define BUNDLE PREFIX BUNDLE_ID
/* Made last, so that it proves a bundle whole. Whoever runs from the bundle holds a lock on it. */
#define SEAL "seal"
#define SELF "/proc/self/exe"
#define DAMAGED "this file is damaged or incomplete. Copy it again."

static _Noreturn void fail(const char *message) {
    fprintf(stderr, "shiftbell: %s\n", message);
    exit(1);
}

/* Never freed: this process is about to be replaced. */
__attribute__((format(printf, 1, 2))) static char *text(const char *format, ...) {
    char *result;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&result, format, arguments) < 0) fail("out of memory.");
    va_end(arguments);
    return result;
}

static const char *refusals = "";

/* Notes why a folder cannot be used, to be shown if no other one can. */
static bool refuse(const char *path, const char *reason) {
    refusals = text("%s\n  %s: %s", refusals, path, reason);
    return false;
}

/* Reading the archive */

struct archive {
    ZSTD_DCtx *context;
    ZSTD_inBuffer input;
    bool ended;
};

static struct archive open_archive(void) {
    struct stat self;
    int file = open(SELF, O_RDONLY | O_CLOEXEC);
    if (file < 0 || fstat(file, &self) < 0) fail(text("cannot read " SELF ": %m"));
    if (self.st_size < ARCHIVE_SIZE) fail(DAMAGED);
    char *bytes = mmap(NULL, self.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED) fail(text("cannot read " SELF ": %m"));
    ZSTD_inBuffer input = {bytes + self.st_size - ARCHIVE_SIZE, ARCHIVE_SIZE, 0};
    return (struct archive){ZSTD_createDCtx(), input, false};
}

/* Returns false at the end of the archive, once its checksum has been found right. */
static bool take(struct archive *archive, void *destination, size_t size) {
    ZSTD_outBuffer output = {destination, size, 0};
    while (output.pos < size && !archive->ended) {
        size_t left = ZSTD_decompressStream(archive->context, &output, &archive->input);
        if (ZSTD_isError(left)) fail(DAMAGED);
        archive->ended = left == 0;
    }
    return output.pos == size;
}

/* Paths come out of the archive, so it is checked to its end before anything is written. */
static void verify_archive(void) {
    static char scratch[1 << 16];
    struct archive archive = open_archive();
    while (take(&archive, scratch, sizeof scratch)) {}
    ZSTD_freeDCtx(archive.context);
}

static bool extract_file(struct archive *archive, const char *path, mode_t mode, size_t size) {
    static char block[1 << 16];
    FILE *file = fopen(path, "wxe");
    if (!file) return false;
    bool written = fchmod(fileno(file), mode) == 0;
    while (written && size > 0) {
        size_t length = size < sizeof block ? size : sizeof block;
        written = take(archive, block, length) && fwrite(block, 1, length, file) == length;
        size -= length;
    }
    return fclose(file) == 0 && written;
}

static bool extract(const char *bundle) {
    struct archive archive = open_archive();
    struct { uint32_t mode, size; char name[248]; } entry;
    if (mkdir(bundle, 0755) < 0) return false;
    while (take(&archive, &entry, sizeof entry)) {
        char *path = text("%s/%s", bundle, entry.name);
        bool made = S_ISDIR(entry.mode) ? mkdir(path, 0755) == 0
                                        : extract_file(&archive, path, entry.mode, entry.size);
        if (!made) return false;
    }
    return true;
}

/* Keeping the cache */

/* Code runs from here, so nobody else may be able to replace this folder or any above it. */
static bool is_private(const char *folder) {
    char *path = text("%s", folder);
    for (bool above = false;; above = true) {
        struct stat status;
        const char *name = *path ? path : "/";
        if (lstat(name, &status) < 0) return refuse(name, strerror(errno));
        if (status.st_uid != 0 && status.st_uid != geteuid())
            return refuse(name, "it belongs to another user");
        if (status.st_mode & (S_IWGRP | S_IWOTH) && !(above && status.st_mode & S_ISVTX))
            return refuse(name, "other users can write to it (chmod go-w)");
        if (!*path) return true;
        *strrchr(path, '/') = '\0';
    }
}

static void make_folders(const char *folder) {
    char *path = text("%s/", folder);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *at) {
    (void)status, (void)kind, (void)at;
    return remove(path);
}

static void remove_unless_in_use(const char *bundle) {
    char *path = text("%s/" SEAL, bundle);
    int seal = open(path, O_WRONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_WRLCK};
    if (seal < 0 ? errno == ENOENT : fcntl(seal, F_OFD_SETLK, &lock) == 0 && unlink(path) == 0)
        nftw(bundle, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    if (seal >= 0) close(seal);
}

/* Clears away other versions, and what an interrupted start left behind. */
static void sweep(const char *cache) {
    DIR *folder = opendir(cache);
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0)
            remove_unless_in_use(text("%s/%s", cache, entry->d_name));
    closedir(folder);
}

/* Returns a descriptor that keeps the bundle from being swept, or -1 if it is not there whole. */
static int hold(const char *bundle) {
    struct stat status;
    struct flock lock = {.l_type = F_RDLCK};
    int seal = open(text("%s/" SEAL, bundle), O_RDONLY | O_CLOEXEC);
    if (seal < 0) return -1;
    fcntl(seal, F_OFD_SETLKW, &lock);
    bool swept = fstat(seal, &status) < 0 || status.st_nlink == 0;
    int held = swept ? -1 : fcntl(seal, F_DUPFD, STDERR_FILENO + 1);
    close(seal);
    return held;
}

static int unpack_and_hold(const char *cache, const char *bundle) {
    int turn = open(text("%s/.shiftbell-lock", cache), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (turn < 0 || flock(turn, LOCK_EX) < 0) {
        refuse(cache, strerror(errno));
        return -1;
    }
    int held = hold(bundle); /* another start may have had its turn first */
    if (held < 0) {
        verify_archive();
        sweep(cache);
        /* The sync keeps a power cut from leaving a seal on empty files. */
        if (extract(bundle) && syncfs(turn) == 0 &&
            mknod(text("%s/" SEAL, bundle), S_IFREG | 0644, 0) == 0) {
            held = hold(bundle);
        } else {
            refuse(cache, strerror(errno));
            remove_unless_in_use(bundle);
        }
    }
    close(turn);
    return held;
}

/* Starting */

static _Noreturn void become_interpreter(const char *bundle, int held, int argc, char **argv) {
    char self[PATH_MAX] = "";
    if (readlink(SELF, self, sizeof self - 1) < 0) fail(text("cannot read " SELF ": %m"));
    char *front[] = {
        text("%s/bin/shiftbell", bundle), "-IB",
        "-X", text("shiftbell_binary=%s", self),
        "-X", text("shiftbell_seal=%d", held),
        "-m", "shiftbell_cli",
    };
    size_t count = sizeof front / sizeof *front;
    char *arguments[count + argc];
    memcpy(arguments, front, sizeof front);
    memcpy(arguments + count, argv + 1, argc * sizeof *argv);
    execv(front[0], arguments);
    fail(text("cannot start %s: %m.\nThe host needs glibc. If it has that, delete %s and try again.",
              front[0], bundle));
}

static bool can_run_from(const char *cache) {
    struct statvfs mount;
    if (statvfs(cache, &mount) == 0 && mount.f_flag & ST_NOEXEC)
        return refuse(cache, "it is mounted noexec");
    return is_private(cache);
}

/* Returns only if this folder will not do. */
static void run_from(const char *folder, int argc, char **argv) {
    mode_t mask = umask(022); /* a job with `user` runs its route from the agent's bundle */
    make_folders(folder);
    char *cache = realpath(folder, NULL);
    char *bundle = text("%s/" BUNDLE, cache ? cache : folder);
    int held = -1;
    if (!cache) refuse(folder, "it cannot be created");
    else if (can_run_from(cache) && (held = hold(bundle)) < 0) held = unpack_and_hold(cache, bundle);
    umask(mask);
    if (held >= 0 && is_private(bundle)) become_interpreter(bundle, held, argc, argv);
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int main(int argc, char **argv) {
    const char *folder;
    if ((folder = variable("SHIFTBELL_CACHE_DIR"))) {
        run_from(folder, argc, argv);
    } else {
        run_from("/var/cache/shiftbell", argc, argv); /* root's copy serves every user */
        if ((folder = variable("CACHE_DIRECTORY"))) run_from(folder, argc, argv);
        if ((folder = variable("XDG_CACHE_HOME"))) run_from(text("%s/shiftbell", folder), argc, argv);
        if ((folder = variable("HOME"))) run_from(text("%s/.cache/shiftbell", folder), argc, argv);
    }
    fail(text("there is no folder to unpack into:%s\n"
              "Set SHIFTBELL_CACHE_DIR to one that only you can write, and that programs may run from.",
              refusals));
}

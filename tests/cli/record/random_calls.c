/* Makes seeded calls on a few names, most of which fail. It is run in a folder that holds root/ and outside/.
 *
 *     random_calls SEED PLACES    with PLACES 1 to stay in root/, or 2 to move things in and out
 *
 * Every offset and length is a multiple of 512, and all data is ones, so that a replay's holes can be compared. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <linux/aio_abi.h>
#include <linux/fs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static char ones[16384], sink[16384], top[PATH_MAX / 2];
static int places, source;
static aio_context_t aio;

static int pick(int count) { return rand() % count; }
static int slot(void) { return 20 + pick(4); }
static int some(void) { return 512 * (1 + pick(12)); }
static int maybe(int flag, int one_in) { return pick(one_in) ? 0 : flag; }

static char *name(char *path) {
    static const char *names[] = {"a", "b", "c, \"d\") = 1 <\303\251\377\n>"};
    int length = pick(3) ? sprintf(path, "%s/%s/", top, pick(4) < places - 1 ? "outside" : "root") : 0;
    if (!pick(3)) length += sprintf(path + length, "%s/", names[pick(3)]);
    sprintf(path + length, "%s%s", names[pick(3)], pick(2) ? "" : "2");
    return path;
}

static void keep(int opened) {
    if (opened >= 0) {
        dup2(opened, slot());
        close(opened);
    }
}

static void *calls(void *count) {
    char a[PATH_MAX], b[PATH_MAX];
    for (long left = (long)count; left > 0; left--) {
        struct iovec parts[] = {{ones, some()}, {ones, some()}};
        off_t from = 0, to = some();
        int ends[2];
        pthread_t thread;
        switch (pick(36)) {
        case 0 ... 4: keep(open(name(a), O_RDWR | maybe(O_CREAT, 1 + pick(2)) | maybe(O_APPEND, 4) | maybe(O_TRUNC, 6) | maybe(O_EXCL, 6), 0644)); break;
        case 5 ... 7: write(slot(), ones, some()); break;
        case 8: pwrite(slot(), ones, some(), 4 * some()); break;
        case 9: writev(slot(), parts, 2); break;
        case 10: pwritev2(slot(), parts, 2, pick(2) ? -1 : to, maybe(RWF_APPEND, 2)); break;
        case 11: read(slot(), sink, some()); break;
        case 12: lseek(slot(), some(), pick(3)); break;
        case 13: pick(2) ? ftruncate(slot(), some()) : truncate(name(a), some()); break;
        case 14: fallocate(slot(), pick(4), some(), some()); break;
        case 15: sendfile(slot(), source, &from, some()); break;
        case 16: copy_file_range(source, &from, slot(), pick(2) ? &to : NULL, some(), 0); break;
        case 17:
            pipe(ends);
            write(ends[1], ones, 1024);
            splice(ends[0], NULL, slot(), pick(2) ? &to : NULL, 1024, 0);
            splice(slot(), NULL, ends[1], NULL, 512, 0);
            close(ends[0]), close(ends[1]);
            break;
        case 18: pick(2) ? keep(dup(slot())) : keep(fcntl(slot(), F_DUPFD_CLOEXEC, 30)); break;
        case 19: fcntl(slot(), F_SETFL, maybe(O_APPEND, 2)); break;
        case 20: pick(2) ? close(slot()) : fsync(slot()); break;
        case 21: unlink(name(a)); break;
        case 22: mkdir(name(a), 0755); break;
        case 23: rmdir(name(a)); break;
        case 24 ... 26: renameat2(AT_FDCWD, name(a), AT_FDCWD, name(b), maybe(RENAME_EXCHANGE, 4)); break;
        case 27: link(name(a), name(b)); break;
        case 28: pick(3) ? 0 : symlink("b2", name(a)); break;
        case 29: keep(open(".", O_RDWR | O_TMPFILE, 0644)); break;
        case 30:
            sprintf(a, "/proc/self/fd/%d", slot());
            linkat(AT_FDCWD, a, AT_FDCWD, name(b), AT_SYMLINK_FOLLOW);
            break;
        case 31:
            sprintf(a, "%s/root", top);
            chdir(pick(2) ? a : name(b));
            break;
        case 32:
            if (left > 20 && fork() == 0) calls((void *)8), _exit(0);
            wait(NULL);
            break;
        case 33:
            if (left > 20) pthread_create(&thread, NULL, calls, (void *)8), pthread_join(thread, NULL);
            break;
        case 34: {
            struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITEV, .aio_fildes = slot(), .aio_buf = (long)parts, .aio_nbytes = 2, .aio_offset = to};
            struct iocb *list = &request;
            struct io_event event;
            if (syscall(SYS_io_submit, aio, 1, &list) == 1) syscall(SYS_io_getevents, aio, 1, 1, &event, NULL);
            break;
        }
        case 35: {
            struct file_clone_range range = {slot(), 4096 * pick(2), 4096 * pick(2), 4096 * pick(2)};
            /* What is recorded as a write would fill the source's holes. */
            if (places > 1) pick(2) ? ioctl(slot(), FICLONE, slot()) : ioctl(slot(), FICLONERANGE, &range);
        }
        }
    }
    return NULL;
}

int main(int count, char **words) {
    srand(atoi(words[1]));
    places = atoi(words[2]);
    memset(ones, 1, sizeof ones);
    getcwd(top, sizeof top);
    source = open("outside", O_RDWR | O_TMPFILE, 0644);
    write(source, ones, sizeof ones);
    syscall(SYS_io_setup, 1, &aio);
    chdir("root");
    calls((void *)1500);
    return 0;
}

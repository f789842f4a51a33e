/* Preloaded into Wine, this gives a pty the DTR and RTS that it lacks.
 *
 * Each change goes to the socket $K210_LINES as a byte (bit 0 is DTR, bit 1 is RTS). The call returns only when the
 * board's end has answered, so that the board sees lines and data in the order in which they were sent.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int tell_board(char state) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, getenv("K210_LINES"), sizeof address.sun_path - 1);
    int board = socket(AF_UNIX, SOCK_STREAM, 0);
    int told = !connect(board, (struct sockaddr *)&address, sizeof address) && write(board, &state, 1) == 1
        && TEMP_FAILURE_RETRY(read(board, &state, 1)) == 1;
    close(board);
    return told ? 0 : -1;
}

/* Wine yields after every wait that times out. On a busy PC, each yield loses a whole round of the scheduler. */
int sched_yield(void) { return 0; }

int ioctl(int fd, unsigned long request, ...) {
    static int lines;
    va_list arguments;
    va_start(arguments, request);
    int *bits = va_arg(arguments, int *);
    va_end(arguments);

    int (*real_ioctl)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
    int is_for_lines = request >= TIOCMGET && request <= TIOCMSET && isatty(fd) && getenv("K210_LINES");
    if (!is_for_lines) return real_ioctl(fd, request, bits);
    if (request == TIOCMGET) {
        *bits = lines;
        return 0;
    }
    lines = request == TIOCMSET ? *bits : request == TIOCMBIS ? lines | *bits : lines & ~*bits;
    return tell_board((lines & TIOCM_DTR ? 1 : 0) | (lines & TIOCM_RTS ? 2 : 0));
}

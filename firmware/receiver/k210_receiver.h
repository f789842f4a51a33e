/* Receives a K210 stock counter's events on a controller. C99, with no heap. docs/internals/stock.md has the protocol. */
#ifndef K210_RECEIVER_H
#define K210_RECEIVER_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define K210_MAX_HELD 40
#define K210_LINE_BYTES 320
#define K210_ID_BYTES 24
#define K210_SILENT_MS 3500

typedef struct {
    uint32_t number;   /* From 1. It goes on over the board's restarts. */
    uint16_t class_id; /* The label's place in the bundle, from 0. */
    uint8_t percent;   /* The model's score. */
    bool out;          /* Taken out, and not stocked in. */
    const char *label; /* Its first 24 characters, with _ for a space or for one that is not ASCII. */
} k210_event;

/* Write this text to the board's UART. */
typedef void (*k210_sender)(const char *text);
/* Called once for each item. Return false if it cannot be stored now, and the board will send it again. */
typedef bool (*k210_handler)(const k210_event *event);

typedef struct {
    uint8_t count;
    uint16_t class_ids[K210_MAX_HELD];
} k210_items;

typedef struct {
    /* For you to read. */
    uint32_t lost; /* Events that the board's full queue dropped. */
    bool paused;
    bool taking_out;
    char board[K210_ID_BYTES];

    /* The rest is private. */
    k210_sender send;
    k210_handler on_event;
    char run[K210_ID_BYTES];
    uint32_t taken, heard_ms;
    k210_items held, carried;
    bool settled;
    char wanted_pause, wanted_direction;
    uint16_t length;
    char line[K210_LINE_BYTES];
} k210_receiver;

void k210_begin(k210_receiver *receiver, k210_sender send, k210_handler on_event);

/* Pass every byte from the board. It calls `send` and `on_event`, so call it from the main loop, not an interrupt. */
void k210_feed(k210_receiver *receiver, uint8_t byte, uint32_t now_ms);

/* Whether a heartbeat or an event has come lately. */
bool k210_alive(const k210_receiver *receiver, uint32_t now_ms);

/* Each command is repeated until a heartbeat shows that the board has obeyed it. */
void k210_set_paused(k210_receiver *receiver, bool paused);
void k210_set_taking_out(k210_receiver *receiver, bool taking_out);

#ifdef __cplusplus
}
#endif
#endif

// Prints each item that the K210 counts. For an Arduino, STM32 or ESP32 board that has a Serial1.
// The K210's pins take 3.3 V: put a level shifter between it and a 5 V board.
#include "k210_receiver.h"

static k210_receiver camera;

static void send_to_camera(const char *text) { Serial1.print(text); }

static bool on_item(const k210_event *item) {
    Serial.print(item->out ? "out " : "in ");
    Serial.println(item->label);
    return true;
}

void setup() {
    Serial.begin(115200);
    Serial1.begin(115200);
    k210_begin(&camera, send_to_camera, on_item);
}

void loop() {
    while (Serial1.available()) k210_feed(&camera, Serial1.read(), millis());
}

"""The LED, the button, the door switch and the controller's UART. The pins are active when low."""

from machine import UART
from utime import ticks_diff, ticks_ms

from k210_maix import FPIOA, GPIO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from k210_inventory import Inventory

LED_MS = 300
BOUNCE_MS = 80


def controller_uart(wiring: dict) -> UART:
    FPIOA().set_function(wiring["tx"], FPIOA.UART1_TX)
    FPIOA().set_function(wiring["rx"], FPIOA.UART1_RX)
    return UART(UART.UART1, wiring["baud"], 8, None, 1, timeout=0, read_buf_len=512)


def light_lcd(pin: int) -> None:
    FPIOA().set_function(pin, FPIOA.GPIOHS11)
    GPIO(GPIO.GPIOHS11, GPIO.OUT, value=0)


def _open(settings: dict, name: str, line: str, is_output: bool = False) -> "GPIO | None":
    pin = settings["pins"].get(name, False)
    if pin is True:
        pin = settings["board"]["pins"].get(name, False)
    if pin is False:
        return None
    FPIOA().set_function(pin, getattr(FPIOA, line))
    return (
        GPIO(getattr(GPIO, line), GPIO.OUT, value=1) if is_output else GPIO(getattr(GPIO, line), GPIO.IN, GPIO.PULL_UP)
    )


class _Switch:
    def __init__(self, line: GPIO, closed: bool) -> None:
        self.closed = closed
        self._line = line
        self._moved_ms = ticks_ms() - BOUNCE_MS

    def has_moved(self, now_ms: int) -> bool:
        if self.closed == (not self._line.value()) or ticks_diff(now_ms, self._moved_ms) < BOUNCE_MS:
            return False
        self.closed, self._moved_ms = not self.closed, now_ms
        return True


class Pins:
    def __init__(self, settings: dict, inventory: "Inventory") -> None:
        self._inventory = inventory
        # MaixPy's own drivers use the high-speed lines from 24 up, and in some builds 4 and 5.
        self._led = _open(settings, "led", "GPIOHS8", is_output=True)
        button, door = _open(settings, "button", "GPIOHS9"), _open(settings, "door", "GPIOHS10")
        # A button that is held at the start, as the USB bridge may hold BOOT, is no press.
        self._button = _Switch(button, True) if button else None
        # A pause outlives a restart, during which the door may have moved.
        self._door = _Switch(door, inventory.paused) if door else None
        self._last_event = inventory.queue.last
        self._lit_ms = None  # type: int | None

    def poll(self) -> None:
        """Only a change acts, so that a controller's command holds until the next one."""
        inventory, now_ms = self._inventory, ticks_ms()
        if self._button and self._button.has_moved(now_ms) and self._button.closed:
            inventory.direction = "out" if inventory.direction == "in" else "in"
        if self._door and self._door.has_moved(now_ms):
            inventory.paused = self._door.closed
        if self._led and inventory.queue.last != self._last_event:
            self._last_event, self._lit_ms = inventory.queue.last, now_ms
            self._led.value(0)
        elif self._led and self._lit_ms is not None and ticks_diff(now_ms, self._lit_ms) >= LED_MS:
            self._lit_ms = None
            self._led.value(1)

"""A CUDA program that needs only the driver and the standard library.

It squares some numbers on the first card and checks them. Given seconds, it then keeps the card busy for that long.
"""

import ctypes
import sys
import time

PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry square(.param .u64 out, .param .u32 rounds) {
    .reg .pred more;
    .reg .u32 index, left, value, block, width;
    .reg .u64 base, offset;
    ld.param.u64 base, [out];
    ld.param.u32 left, [rounds];
    cvta.to.global.u64 base, base;
    mov.u32 block, %ctaid.x;
    mov.u32 width, %ntid.x;
    mov.u32 index, %tid.x;
    mad.lo.u32 index, block, width, index;
    mul.wide.u32 offset, index, 4;
    add.u64 base, base, offset;
    mul.lo.u32 value, index, index;
again:
    st.volatile.global.u32 [base], value;
    sub.u32 left, left, 1;
    setp.ne.u32 more, left, 0;
    @more bra again;
    ret;
}
"""
BLOCKS, THREADS = 256, 256
MEMORY = 2**30  # As a small game takes.


def main(seconds):
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if code := getattr(driver, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {code}")

    def launch(rounds):
        count = ctypes.c_uint(rounds)
        parameters = (ctypes.c_void_p * 2)(ctypes.addressof(memory), ctypes.addressof(count))
        call("cuLaunchKernel", kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")

    cards, card, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_uint64()
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(cards))
    call("cuDeviceGet", ctypes.byref(card), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), card)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), PTX)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"square")
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(MEMORY))
    launch(1)
    squares = (ctypes.c_uint32 * (BLOCKS * THREADS))()
    call("cuMemcpyDtoH_v2", squares, memory, ctypes.c_size_t(ctypes.sizeof(squares)))
    if list(squares) != [number**2 for number in range(len(squares))]:
        sys.exit("the card computed wrong squares")
    print(f"right on 1 of {cards.value} cards", flush=True)
    until_s = time.monotonic() + seconds
    while time.monotonic() < until_s:
        launch(20_000)


if __name__ == "__main__":
    main(float(sys.argv[1]))

"""Loads the library as Redis 6.0 would, and prints its log lines and the result of the load."""

import ctypes
import sys
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_void_p

libc = ctypes.CDLL(None)

# A stand-in for the few calls that a refusal needs. The stream calls came with 6.2.
API = {
    b"RedisModule_Alloc": libc.malloc,
    b"RedisModule_Realloc": libc.realloc,
    b"RedisModule_Free": libc.free,
    b"RedisModule_IsModuleNameBusy": CFUNCTYPE(c_int)(lambda: 0),
    b"RedisModule_SetModuleAttribs": CFUNCTYPE(None)(lambda: None),
    b"RedisModule_Log": CFUNCTYPE(None, c_void_p, c_char_p, c_char_p, c_char_p)(
        lambda _, level, template, text: print(level.decode(), (template % text).decode())
    ),
}


@CFUNCTYPE(c_int, c_char_p, POINTER(c_void_p))
def get_api(name, place):
    if name not in API:
        return 1
    place[0] = ctypes.cast(API[name], c_void_p)
    return 0


# A context starts with the address of GetApi.
context = (c_void_p * 1)(ctypes.cast(get_api, c_void_p))
print("result", ctypes.CDLL(sys.argv[1]).RedisModule_OnLoad(context, None, 0))

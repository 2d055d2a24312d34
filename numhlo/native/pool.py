"""The threads that share a kernel's long loops. They are not Python's, and never touch it.

The caller takes chunks too, and waits only for those that a helper has begun. So it is never slower for a helper that
sleeps, and a job that finds the pool busy simply runs alone.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable

ENTRY, IDLE = "share_out", -1  # A task gets this chunk while its caller waits.
_STATE_BYTES, _LOCK, _WAKE = 1024, 512, 768  # The lock and the condition have more room than any system needs.
_FIELDS = {"busy": 0, "task": 8, "context": 16, "count": 24, "open": 32, "round": 64, "next": 128, "active": 192}
_FIELDS |= {"asleep": 256, "lock": _LOCK, "wake": _WAKE}
_POINTERS = "\n".join(f"  %{name} = getelementptr i8, ptr @pool, i64 {at}" for name, at in _FIELDS.items())

TEXT = f"""
@pool = global [{_STATE_BYTES} x i8] zeroinitializer, align 64
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

define internal void @take_chunks(ptr %function, ptr %given, i64 %total, ptr %counter, i1 %is_caller) {{
  br label %claim
claim:
  %chunk = atomicrmw add ptr %counter, i64 1 monotonic
  %is_left = icmp slt i64 %chunk, %total
  br i1 %is_left, label %work, label %done
work:
  call void %function(ptr %given, i64 %chunk, i1 %is_caller)
  br label %claim
done:
  ret void
}}

define void @{ENTRY}(ptr %function, ptr %given, i64 %total) {{
{_POINTERS}
  %own = alloca i64
  %is_shared = icmp sgt i64 %total, 1
  br i1 %is_shared, label %ask, label %alone
ask:
  %was_busy = atomicrmw xchg ptr %busy, i64 1 acquire
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %offer, label %alone
alone:
  store i64 0, ptr %own
  call void @take_chunks(ptr %function, ptr %given, i64 %total, ptr %own, i1 true)
  ret void
offer:
  store ptr %function, ptr %task
  store ptr %given, ptr %context
  store i64 %total, ptr %count
  store atomic i64 0, ptr %next monotonic, align 8
  store atomic i64 1, ptr %open seq_cst, align 8
  atomicrmw add ptr %round, i64 1 seq_cst
  %sleepers = load atomic i64, ptr %asleep seq_cst, align 8
  %all_awake = icmp eq i64 %sleepers, 0
  br i1 %all_awake, label %work, label %rouse
rouse:
  call i32 @pthread_mutex_lock(ptr %lock)
  call i32 @pthread_mutex_unlock(ptr %lock)
  call i32 @pthread_cond_broadcast(ptr %wake)
  br label %work
work:
  call void @take_chunks(ptr %function, ptr %given, i64 %total, ptr %next, i1 true)
  store atomic i64 0, ptr %open seq_cst, align 8
  br label %wait
wait:
  %working = load atomic i64, ptr %active seq_cst, align 8
  %is_done = icmp eq i64 %working, 0
  br i1 %is_done, label %done, label %idle
idle:
  call void %function(ptr %given, i64 {IDLE}, i1 true)
  call i32 @sched_yield()
  br label %wait
done:
  store atomic i64 0, ptr %busy release, align 8
  ret void
}}

define ptr @help(ptr %unused) {{
start:
{_POINTERS}
  br label %look
look:
  %seen = phi i64 [0, %start], [%seen, %pause], [%seen, %woken], [%now, %leave]
  %looks = phi i64 [0, %start], [%more, %pause], [0, %woken], [0, %leave]
  %now = load atomic i64, ptr %round seq_cst, align 8
  %is_new = icmp ne i64 %now, %seen
  br i1 %is_new, label %join, label %pause
pause:
  call i32 @sched_yield()
  %more = add i64 %looks, 1
  %is_patient = icmp slt i64 %more, 200
  br i1 %is_patient, label %look, label %rest
rest:
  call i32 @pthread_mutex_lock(ptr %lock)
  atomicrmw add ptr %asleep, i64 1 seq_cst
  %last = load atomic i64, ptr %round seq_cst, align 8
  %is_quiet = icmp eq i64 %last, %seen
  br i1 %is_quiet, label %sleep, label %woken
sleep:
  call i32 @pthread_cond_wait(ptr %wake, ptr %lock)
  br label %woken
woken:
  atomicrmw sub ptr %asleep, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %lock)
  br label %look
join:
  atomicrmw add ptr %active, i64 1 seq_cst
  %state = load atomic i64, ptr %open seq_cst, align 8
  %is_open = icmp ne i64 %state, 0
  br i1 %is_open, label %work, label %leave
work:
  %function = load ptr, ptr %task
  %given = load ptr, ptr %context
  %total = load i64, ptr %count
  call void @take_chunks(ptr %function, ptr %given, i64 %total, ptr %next, i1 false)
  br label %leave
leave:
  atomicrmw sub ptr %active, i64 1 seq_cst
  br label %look
}}
"""
EXPORTED = (ENTRY, "help", "pool")
_STACK_BYTES = 8 << 20


def cores() -> int:
    """How many threads a kernel uses, its caller's included."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start(address_of: Callable[[str], int]) -> None:
    """Start the helpers. A forked child has none, and runs its kernels alone."""
    system, state = ctypes.CDLL(None), address_of("pool")
    system.pthread_mutex_init(ctypes.c_void_p(state + _LOCK), None)
    system.pthread_cond_init(ctypes.c_void_p(state + _WAKE), None)
    attributes, thread = (ctypes.c_int64 * 32)(), ctypes.c_void_p()
    system.pthread_attr_init(attributes)
    system.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES))
    for _ in range(cores() - 1):
        system.pthread_create(ctypes.byref(thread), attributes, ctypes.c_void_p(address_of("help")), None)
    os.register_at_fork(after_in_child=functools.partial(ctypes.memset, state + _FIELDS["busy"], 1, 1))

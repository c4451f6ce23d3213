// The CUDA calls that CuPy makes, served by the host: two sm_90 cards that share one memory.
// It is strict where hardware would be wrong only now and then. A copy to the host arrives when its
// stream is waited for, and an array may not pass to another stream before its own has been.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <vector>

enum { OK, INVALID, NO_MEMORY, NO_DEVICE = 101, BAD_IMAGE = 200, NOT_FOUND = 500, NOT_READY = 600,
       BAD_ADDRESS = 700, PINNED = 712, NOT_PINNED, ABSENT = 801, UNORDERED = 900 };
enum { TO_DEVICE = 1, TO_HOST, WITHIN };

struct Copy { void* to; const void* from; size_t size; };
struct Stream {
  long queued, finished;
  std::map<Stream*, long> awaited;
  std::vector<Copy> copies;
};
struct Place { Stream* stream; long position; };
struct Range { size_t size; Place made; };
using Ranges = std::map<const char*, Range>;
struct Dim3 { unsigned x, y, z; };
using Thread = long (*)(void** arguments, Dim3 thread, Dim3 block, Dim3 block_size, Dim3 grid_size);

// Never destroyed, as CuPy frees memory while the process ends.
static auto& books = *new std::recursive_mutex;
static auto &blocks = *new Ranges, &arrays = *new Ranges, &pins = *new Ranges;
static thread_local int current_card;
#define LOCKED std::lock_guard<std::recursive_mutex> lock(books)

template <class T, class V> static int give(T* out, V value) { return *out = (T)value, OK; }

static Range* holding(Ranges& ranges, const void* at, size_t size = 1) {
  auto after = ranges.upper_bound((const char*)at);
  if (after == ranges.begin()) return nullptr;
  auto& [first, range] = *--after;
  return (const char*)at + size <= first + range.size ? &range : nullptr;
}

static Stream* or_default(Stream* stream) {
  static auto* legacy = new Stream{};
  return (size_t)stream > 2 ? stream : legacy;
}

extern "C" {
long capacity, used, pinned, sticky;  // `sticky` is a status, to play a card that has failed.
long launches, waits, bytes_in, bytes_out, pinned_bytes_out, longest_thread;

int absent() { return ABSENT; }
int nothing() { return OK; }
const char* cudaGetErrorName(int status) {
  static auto& names = *new std::map<int, std::string>;
  LOCKED;
  return names.emplace(status, "emulated status " + std::to_string(status)).first->second.c_str();
}
int cuGetErrorName(int status, const char** out) { return give(out, cudaGetErrorName(status)); }

int cudaGetDeviceCount(int* out) { return give(out, 2); }
int cudaGetDevice(int* out) { return give(out, current_card); }
int cudaSetDevice(int card) { return card < 2 ? give(&current_card, card) : NO_DEVICE; }
int cudaDriverGetVersion(int* out) { return give(out, 13050); }
int cuCtxGetCurrent(void** out) { return give(out, &books); }
int cudaStreamIsCapturing(void*, int* out) { return give(out, 0); }
int cudaDeviceGetAttribute(int* out, int which, int) { return give(out, which == 75 ? 9 : 0); }
int cudaDeviceSynchronize() { return sticky; }

// Streams. One that would take turns with the default stream is refused.
int cudaStreamCreateWithFlags(Stream** out, int flags) { return flags ? give(out, new Stream{}) : INVALID; }
int cudaEventCreateWithFlags(Place** out) { return give(out, new Place{}); }
int cudaEventDestroy(Place* event) { return delete event, OK; }
int cudaEventRecord(Place* event, Stream* stream) {
  LOCKED;
  return *event = {or_default(stream), or_default(stream)->queued}, OK;
}
int cudaEventQuery(Place* event) { return event->position > event->stream->finished ? NOT_READY : OK; }
int cudaStreamWaitEvent(Stream* stream, Place* event) {
  LOCKED;
  return stream->awaited[event->stream] = event->position, OK;
}
int cudaStreamQuery(Stream* stream) {
  return sticky ? sticky : or_default(stream)->finished < or_default(stream)->queued ? NOT_READY : OK;
}
int cudaStreamSynchronize(Stream* stream) {
  LOCKED;
  stream = or_default(stream), waits++;
  stream->finished = stream->queued;
  for (auto [other, position] : stream->awaited) other->finished = std::max(other->finished, position);
  for (auto [to, from, size] : stream->copies) memcpy(to, from, size);
  return stream->copies.clear(), sticky;
}

// For the pool's allocator to call. An array starts as junk, whatever its memory held.
void note_array(char* at, size_t size, Stream* stream) {
  LOCKED;
  arrays.erase(arrays.lower_bound(at), arrays.lower_bound(at + size));
  arrays[at] = {size, {or_default(stream), ++or_default(stream)->queued}};
  memset(at, 0x7B, size);
}
int check_order(const void* at, Stream* stream) {
  LOCKED;
  auto* array = holding(arrays, at);
  if (!array || array->made.stream == (stream = or_default(stream))) return OK;
  auto [maker, position] = array->made;
  return position <= std::max(maker->finished, stream->awaited[maker]) ? OK : UNORDERED;
}

// Memory.
int cudaMemGetInfo(size_t* free, size_t* total) { return *free = capacity - used, *total = capacity, sticky; }
int cudaMalloc(void** out, size_t size) {
  LOCKED;
  if ((long)size > capacity - used || posix_memalign(out, 512, size)) return NO_MEMORY;
  return blocks[(char*)*out] = {size}, used += size, OK;
}
int cudaFree(char* at) {
  LOCKED;
  if (!blocks.count(at)) return at ? INVALID : OK;
  return used -= blocks[at].size, blocks.erase(at), free(at), OK;
}
int cudaHostRegister(char* at, size_t size) {
  LOCKED;
  return pins.emplace(at, Range{size}).second ? (pinned += size, OK) : PINNED;
}
int cudaHostUnregister(char* at) {
  LOCKED;
  return pins.count(at) ? (pinned -= pins[at].size, pins.erase(at), OK) : NOT_PINNED;
}
int cudaHostAlloc(void** out, size_t size) { return posix_memalign(out, 4096, size) ? NO_MEMORY : OK; }
int cudaFreeHost(void* at) { return free(at), OK; }
int cudaPointerGetAttributes(void* out, void* at) {
  LOCKED;
  struct { int type, device; void *on_device, *on_host; } found{0, current_card, at, at};
  found.type = holding(blocks, at) ? 2 : bool(holding(pins, at));
  return memcpy(out, &found, sizeof found), OK;
}
int cudaMemcpyAsync(void* to, const void* from, size_t size, int kind, Stream* stream) {
  LOCKED;
  if (kind > WITHIN) kind = !holding(blocks, to) ? TO_HOST : holding(blocks, from) ? WITHIN : TO_DEVICE;
  if (kind != TO_HOST && !holding(blocks, to, size)) return INVALID;
  if (kind != TO_DEVICE && !holding(blocks, from, size)) return INVALID;
  if (int status = check_order(from, stream); status && kind != TO_DEVICE) return status;
  (stream = or_default(stream))->queued++;
  if (kind != TO_HOST) return bytes_in += size * (kind == TO_DEVICE), memmove(to, from, size), sticky;
  bytes_out += size, pinned_bytes_out += size * bool(holding(pins, to, size));
  return stream->copies.push_back({to, from, size}), sticky;
}
int cudaMemsetAsync(void* at, int value, size_t size, Stream* stream) {
  LOCKED;
  if (!holding(blocks, at, size)) return INVALID;
  return or_default(stream)->queued++, memset(at, value, size), sticky;
}

// A module is a shared library, and a launch runs its threads one by one in shuffled order.
int cuModuleLoadData(void** out, const char* path) { return (*out = dlopen(path, RTLD_NOW)) ? OK : BAD_IMAGE; }
int cuModuleGetFunction(void** out, void* module, const char* name) {
  return (*out = dlsym(module, (std::string("thread_of_") + name).c_str())) ? OK : NOT_FOUND;
}
int cuLaunchKernel(Thread run, unsigned gx, unsigned gy, unsigned gz, unsigned x, unsigned y, unsigned z,
                   unsigned, Stream* stream, void** arguments) {
  if (!gx || gx >> 31 || gy * gz * z != 1 || !(x * y) || x * y > 1024) return INVALID;
  static std::minstd_rand chance;
  LOCKED;
  or_default(stream)->queued++, launches++;
  std::vector<size_t> order(size_t(gx) * x * y);
  std::iota(order.begin(), order.end(), 0), std::shuffle(order.begin(), order.end(), chance);
  for (size_t i : order) {
    Dim3 thread{unsigned(i % x), unsigned(i / x % y)}, block{unsigned(i / (x * y))};
    long steps = run(arguments, thread, block, {x, y, 1}, {gx, 1, 1});
    if (steps < 0) return BAD_ADDRESS;
    longest_thread = std::max(longest_thread, steps);
  }
  return sticky;
}
}

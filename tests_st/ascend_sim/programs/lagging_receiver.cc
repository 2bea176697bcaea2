// Preloaded: once `lagging` is set, MindSpore's threads that receive from the scheduler fall behind, as on a busy host.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

extern "C" {

volatile bool lagging = false;

int pthread_mutex_unlock(pthread_mutex_t* mutex) {
  static const auto unlock = reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, __func__));
  const int status = unlock(mutex);
  char thread[16];
  if (lagging && prctl(PR_GET_NAME, thread) == 0 && std::strcmp(thread, "RECV_EVENT_LOOP") == 0) {
    dprintf(STDOUT_FILENO, "lagged\n");
    usleep(30000);
  }
  return status;
}

}  // extern "C"

// Downloads wait in a queue, and only a few take a turn between two looks at the epoll set. However many
// there are, a new client, a small message or a timer waits for just those few.
#include "relay.h"

#include <sys/eventfd.h>

void turn_request(Relay *relay, Link *link) {
  if (link->next) return;
  Link *first = relay->next_turn;
  link->next = first ? first : link;
  link->previous = first ? first->previous : link;
  link->next->previous = link;
  link->previous->next = link;
  if (!first) relay->next_turn = link;
}

void turn_cancel(Relay *relay, Link *link) {
  if (!link->next) return;
  if (relay->next_turn == link) relay->next_turn = link->next == link ? NULL : link->next;
  link->next->previous = link->previous;
  link->previous->next = link->next;
  link->next = link->previous = NULL;
}

void turns_take(Relay *relay) {
  size_t moved = 0, most = relay->tuning.turn_bytes;
  for (int turns = 0; relay->next_turn && turns < MAX_TURNS && moved < most; turns++) {
    Link *link = relay->next_turn;
    turn_cancel(relay, link);
    moved += link_take_turn(relay, link);
  }
  // epoll is edge-triggered and won't report the links that still wait, so wake it to run another round.
  if (relay->next_turn) eventfd_write(relay->wake_fd, 1);
}

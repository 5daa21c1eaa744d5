/*
 * A model of claiming a target, for spin. test_claim.py runs it.
 *
 * An initiator posts two writes on one tag. Each is a head with the first piece of the payload, and a data frame with
 * the second. The owner arms two targets with that tag, each open to the initiator or to any peer. A third peer tries
 * the tag too. Either side may cancel, close, time out or restart at any moment, and a second session may follow.
 *
 * The network keeps every frame for good, and may deliver it at any time, any number of times, or never. That covers
 * loss, duplication, reordering and retransmission. It also covers the early frames that the sequencer keeps for later,
 * and it shows that nothing here relies on the replay window in engine/transport/received_packets.hpp.
 *
 * Left out: reads, atomics, regions, `more`, `wait`, `finish`, levels other than visible, bounds and access rights,
 * the messages of the handshake, and the queues between a program and its daemon. Nothing is proved about progress.
 */

/* -DWITHOUT=rule takes one rule out. A file name with no folder is in engine/ops/. */
mtype = {
  heads_once, leave_armed, match_peer, answer_last, end_accesses, stale_handle, adopt_target, withdraw, unsent_is_none,
  last_progress, carry_idle_only, carry_unseen_only, pin_requests, pin_targets, session_id, keys_once, report_lost
};
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define RULE(name) (WITHOUT != name)

/* The properties. A step that breaks one clears it. -DONLY=property checks just that one. */
bit claims_once = 1;          /* No write is applied twice, or claims two targets. */
bit one_claimant = 1;         /* No target takes two writes. */
bit named_peer_only = 1;      /* Only the named peer claims a target. */
bit same_incarnation = 1;     /* Work that is carried over never meets a peer that has restarted. */
bit target_untouched = 1;     /* No byte is placed after the target's completion, or after its cancel returned OK. */
bit source_untouched = 1;     /* No byte is read after the write's completion, or after its cancel returned OK. */
bit one_completion = 1;       /* A target that can no longer be used has had exactly one completion. */
bit success_means_placed = 1; /* Success, on either side, means that the whole payload is in the target. */
bit none_means_nothing = 1;   /* After the effect `none`, on either side, nothing was placed and nothing will be. */
#define require(property, condition) property = property && (condition)

/* These must fail, which shows that the model gets somewhere. */
#define no_two_successes (write[0].effect != complete || write[1].effect != complete)
#define no_success_after_carry_over (write[0].effect != complete || !write[0].pin)
#define no_success_after_restart (write[1].effect != complete || incarnation[OWNER] == 1)

#define INITIATOR 0
#define OWNER 1
#define SESSIONS 2
#define STRANGER 2 /* the third peer's write */
#define FIRST 1    /* the pieces of a payload, as bits */
#define SECOND 2
#define WHOLE 3
#define each(i) for (i : 0 .. 1)

mtype = { queued, sent, armed, claimed, ended, none, possible, complete, ok, no_target, revoked, idle, closed, lost };

typedef Write { mtype state; mtype effect; byte pin; byte placed; bit sending; bit has_claimed }
typedef Target { mtype state; byte pin; byte completions; bit named; bit used; bit filled }
/* What was sent in one session. The first four are indexed by request id, and the next two by side. */
typedef Session {
  byte head[2]; /* 1 + the write whose head and data were sent */
  bit cancel[2];
  mtype result[2];
  bit result_acked[2];
  byte incarnation_of[2];
  bit idle_close[2];
  bit plain_close;
  byte progress /* as it goes before the owner's close */
}

Write write[3];
Target target[2];
Session net[SESSIONS + 1];     /* Sessions count from 1. */
byte session[2], newest[2];    /* Each side's open session or 0, and the last one that it opened. */
byte incarnation[2];
byte awaiting[2];              /* The initiator's open requests by id: 1 + the write. */
byte next_request, delivered_below;
byte access[2], arrived[2];    /* The owner's open accesses by id: 1 + the target, and the pieces so far. */
byte next_head;
byte s, n;                     /* What a step has chosen: a session, and an id, write, target or side. */
hidden byte i, j, k, found, carry;

#define live(t) (target[t].state == armed || target[t].state == claimed)
#define bound(t) (target[t].state == armed && target[t].named || target[t].state == claimed && RULE(adopt_target))
#define busy(w) (write[w].state == queued || write[w].state == sent)
#define mine net[session[OWNER]]
/* A packet belongs to its session by a random id, and has that session's keys (engine/transport/transport.cpp). */
#define hears(side) (session[side] && (s == session[side] || !RULE(session_id)))

/* ---- The initiator ---- */

inline end_write(w, outcome) {
  require(success_means_placed, outcome != complete || write[w].placed == WHOLE);
  require(none_means_nothing, outcome != none || !write[w].placed);
  each(k) { awaiting[k] = (awaiting[k] == w + 1 -> 0 : awaiting[k]) };
  write[w].state = ended;
  write[w].effect = outcome;
  /* A request that has ended is not sent again (Outbox::withdraw in outbox.hpp). */
  write[w].sending = write[w].sending && !RULE(withdraw)
}

/* A request gets its id when its head first goes out (Initiator::on_start in initiator.cpp). */
inline send_write(w) {
  write[w].state = sent;
  write[w].sending = 1;
  net[session[INITIATOR]].head[next_request] = w + 1;
  awaiting[next_request] = w + 1;
  next_request++
}

/* The effect is `none` only if the head never went out (Initiator::cancel and fail in initiator.cpp). Frames that are
   in the network may still land, which is what `possible` says. */
inline cancel_write(w) {
  each(i) { if :: awaiting[i] == w + 1 -> net[session[INITIATOR]].cancel[i] = 1 :: else fi };
  found = (write[w].state == sent && RULE(unsent_is_none) -> possible : none);
  end_write(w, found)
}

inline end_initiator_session(why) {
  /* Work is carried over only after an idle close (Operations::on_ended in operations.cpp), and only if the peer has
     acted on none of it (Initiator::can_restart in initiator.cpp). */
  carry = why == idle || !RULE(carry_idle_only);
  each(i) { carry = carry && !(awaiting[i] && i < delivered_below && RULE(carry_unseen_only)) };
  each(i) {
    if
    :: busy(i) && carry ->
      write[i].state = queued;
      write[i].sending = 0;
      write[i].pin = net[session[INITIATOR]].incarnation_of[OWNER]
    :: busy(i) && !carry ->
      /* After a plain close, the peer's last progress says which heads it has acted on (Initiator::fail). */
      j = (awaiting[0] == i + 1 -> 0 : 1);
      found = (write[i].state == sent && (why != closed || j < delivered_below) -> possible : none);
      end_write(i, found)
    :: else
    fi
  };
  awaiting[0] = 0; awaiting[1] = 0; next_request = 0; delivered_below = 0; session[INITIATOR] = 0
}

/* ---- The owner ---- */

/* Accesses that are under way end before the completion (TargetService::end in target_service.cpp). */
inline end_target(t, code) {
  each(k) {
    if
    :: access[k] == t + 1 && (RULE(end_accesses) || code != revoked) ->
      if :: code == ok || code == revoked -> mine.result[k] = code :: else fi;
      access[k] = 0;
      arrived[k] = 0
    :: else
    fi
  };
  /* The effect is `none` if the target is still armed (Exposures::claim and complete in exposures.cpp). */
  require(none_means_nothing, target[t].state != armed || !target[t].used);
  require(success_means_placed, code != ok || target[t].filled);
  target[t].state = ended;
  target[t].completions++;
  target[t].named = 0; target[t].pin = 0; target[t].used = 0; target[t].filled = 0
}

/* Takes the oldest armed target that is open to the peer (TargetTable::claim in rma/target_table.cpp). */
#define open_to(t, w) \
  ((target[t].state == armed || target[t].state == claimed && !RULE(leave_armed)) && \
   (!target[t].named || w != STRANGER || !RULE(match_peer)))
inline claim(w) {
  found = (open_to(0, w) -> 1 : (open_to(1, w) -> 2 : 0));
  if
  :: found ->
    require(claims_once, !write[w].has_claimed);
    require(one_claimant, !target[found - 1].used);
    require(named_peer_only, !target[found - 1].named || w != STRANGER);
    require(same_incarnation, !write[w].pin || write[w].pin == incarnation[OWNER]);
    require(same_incarnation, !target[found - 1].pin || target[found - 1].pin == mine.incarnation_of[INITIATOR]);
    write[w].has_claimed = w != STRANGER;
    target[found - 1].state = claimed
  :: else
  fi
}

/* A write is answered when all of it has arrived (TargetService::place in target_service.cpp). */
inline place(id, w, piece) {
  j = access[id] - 1;
  require(target_untouched, target[j].completions == 0);
  require(none_means_nothing, write[w].effect != none);
  write[w].placed = write[w].placed | piece;
  arrived[id] = arrived[id] | piece;
  target[j].used = 1;
  target[j].filled = write[w].placed == WHOLE;
  if :: arrived[id] == WHOLE || !RULE(answer_last) -> end_target(j, ok) :: else fi
}

/* A target that names the peer, or that the peer has claimed (Exposures::claim), ends with the session. After an idle
   close with no access under way, it waits for the next one (Operations::carry_over in operations.cpp). */
inline end_owner_session(why) {
  carry = why == idle && !access[0] && !access[1];
  each(i) {
    if
    :: bound(i) && carry -> target[i].pin = mine.incarnation_of[INITIATOR]
    :: bound(i) && !carry -> end_target(i, lost)
    :: else
    fi
  };
  access[0] = 0; access[1] = 0; arrived[0] = 0; arrived[1] = 0; next_head = 0; session[OWNER] = 0
}

/* ---- Sessions ---- */

/* A handshake is between two incarnations, and yields its keys once (Acceptor::on_confirm in
   engine/transport/acceptor.cpp, Connector::end in connector.cpp). Either side may be the first to open it. */
#define may_open(side) \
  ((s > newest[side] || side == OWNER && !RULE(keys_once)) && s <= SESSIONS && \
   (!net[s].incarnation_of[side] || net[s].incarnation_of[side] == incarnation[side]))

/* A new session ends the old one (engine/transport/session_table.cpp). Work that was carried over fails if the peer
   is another incarnation (Operations::on_established in operations.cpp). */
inline open_session(side) {
  if :: !net[s].incarnation_of[0] -> each(i) { net[s].incarnation_of[i] = incarnation[i] } :: else fi;
  if
  :: side == INITIATOR ->
    if :: session[side] -> end_initiator_session(lost) :: else fi;
    each(i) {
      if
      :: busy(i) && write[i].pin && write[i].pin != net[s].incarnation_of[OWNER] && RULE(pin_requests) ->
        end_write(i, none)
      :: else
      fi
    }
  :: side == OWNER ->
    if :: session[side] -> end_owner_session(lost) :: else fi;
    each(i) {
      if
      :: live(i) && target[i].pin && target[i].pin != net[s].incarnation_of[INITIATOR] && RULE(pin_targets) ->
        end_target(i, lost)
      :: else
      fi
    }
  fi;
  session[side] = s;
  newest[side] = s
}

/* The engine's state is gone. The library ends what was open as `daemon_lost`, with the effect `possible`
   (engine/backends/queued/completion_reader.cpp), and the program goes on with a new endpoint (reattacher.cpp). */
inline restart(side) {
  each(i) {
    if
    :: side == INITIATOR && busy(i) -> end_write(i, possible)
    :: side == OWNER && live(i) && RULE(report_lost) -> end_target(i, lost)
    :: side == OWNER && live(i) && !RULE(report_lost) -> target[i].state = ended
    :: else
    fi
  };
  if :: side == INITIATOR -> end_initiator_session(lost) :: else -> end_owner_session(lost) fi;
  incarnation[side]++
}

/* A session is idle with no work and no unacknowledged frame (Session::check_silence in engine/transport/session.cpp).
   The initiator here does not wait for its acknowledgements, which only allows more. For writes, the owner's wait and
   `can_restart` each make the other redundant, so `carry_unseen_only` takes out both. */
#define settled(id) (!mine.result[id] || mine.result_acked[id] || !RULE(carry_unseen_only))
#define owner_is_idle (!bound(0) && !bound(1) && settled(0) && settled(1))

/* ---- The steps ---- */

inline check() {
  each(i) {
    require(one_completion, target[i].completions == (target[i].state == ended));
    require(one_completion, target[i].state != claimed || access[0] == i + 1 || access[1] == i + 1);
    /* A frame may be sent again at any time, and that reads the source. */
    require(source_untouched, !write[i].sending || write[i].state != ended)
  };
#ifdef ONLY
  assert(ONLY);
#else
  assert(claims_once); assert(one_claimant); assert(named_peer_only); assert(same_incarnation);
  assert(target_untouched); assert(source_untouched); assert(one_completion);
  assert(success_means_placed); assert(none_means_nothing);
#endif
  s = 0; n = 0
}

/* Each step prints a line when spin replays a failure. */

active proctype world() {
  d_step { each(i) { incarnation[i] = 1; session[i] = 1; newest[i] = 1; net[1].incarnation_of[i] = 1 }; skip };
end:
  do
  :: atomic {
    if :: n = 0 :: n = 1 fi;
    if
    /* The programs. */
    :: d_step { !write[n].state && (n == 0 || write[0].state) -> printf("post write %d\n", n); write[n].state = queued }
    :: d_step { busy(n) -> printf("cancel write %d\n", n); cancel_write(n) }
    :: !target[n].state && (n == 0 || target[0].state) ->
      if :: target[n].named = 1 :: skip fi;
      target[n].state = armed;
      printf("arm target %d, named %d\n", n, target[n].named)
    /* A cancel returns OK if it finds the target. An old handle finds nothing (TargetService::revoke). An expiry does
       the same as a cancel. */
    :: d_step {
      live(n) || target[n].completions == 1 && !RULE(stale_handle) ->
      printf("cancel target %d\n", n); end_target(n, revoked)
    }
    :: d_step {
      n == 0 -> claim(STRANGER);
      if
      :: found -> printf("the third peer writes\n"); j = found - 1; target[j].filled = 1; end_target(j, ok)
      :: else
      fi
    }

    /* The engines, on their own. */
    :: d_step {
      session[INITIATOR] && write[n].state == queued && (n == 0 || write[0].state != queued) ->
      printf("send write %d as id %d\n", n, next_request); send_write(n)
    }
    :: d_step {
      session[n] -> printf("side %d times out\n", n);
      if :: n == INITIATOR -> end_initiator_session(lost) :: else -> end_owner_session(lost) fi
    }
    :: d_step {
      n == INITIATOR && session[n] && !busy(0) && !busy(1) -> printf("the initiator closes as idle\n");
      net[session[n]].idle_close[n] = 1; end_initiator_session(idle)
    }
    :: n == OWNER && session[n] ->
      if :: owner_is_idle -> mine.idle_close[n] = 1 :: mine.plain_close = 1 fi;
      /* A close comes with the last progress (Session::write_close in engine/transport/session_output.cpp). It is the
         highest, so the model needs no other. */
      d_step {
        printf("the owner closes, idle %d\n", mine.idle_close[n]);
        mine.progress = (RULE(last_progress) -> next_head : 0); end_owner_session(closed)
      }
    :: d_step { incarnation[0] + incarnation[1] == 2 -> printf("side %d restarts\n", n); restart(n) }

    /* The network delivers something that was sent in session s. */
    :: if :: s = 1 :: s = 2 fi;
      if
      :: d_step { may_open(n) -> printf("side %d opens session %d\n", n, s); open_session(n) }
      /* Heads take effect once each, in the order of their ids (sequencer.hpp, Operations::serve). */
      :: d_step {
        hears(OWNER) && net[s].head[n] && (n == next_head || n < next_head && !RULE(heads_once)) ->
        printf("head %d of session %d arrives\n", n, s);
        next_head = (n == next_head -> n + 1 : next_head);
        claim(net[s].head[n] - 1);
        if
        :: found -> access[n] = found; place(n, net[s].head[n] - 1, FIRST)
        :: else -> mine.result[n] = no_target
        fi
      }
      /* Data goes only to an open access (TargetService::on_data). */
      :: d_step {
        hears(OWNER) && net[s].head[n] && access[n] ->
        printf("data %d of session %d arrives\n", n, s); place(n, net[s].head[n] - 1, SECOND)
      }
      /* A cancel stands in for its head (Operations::open), or else spends the target (TargetService::abort). */
      :: d_step {
        hears(OWNER) && net[s].cancel[n] && (n == next_head || access[n]) ->
        printf("cancel %d of session %d arrives\n", n, s);
        if :: access[n] -> j = access[n] - 1; end_target(j, lost) :: else -> next_head++ fi
      }
      /* Of the codes here, only `no_target` has the effect `none` (effect_of in initiator.cpp). */
      :: d_step {
        hears(INITIATOR) && net[s].result[n] ->
        printf("result %d of session %d arrives\n", n, s);
        net[s].result_acked[n] = 1;
        found = (net[s].result[n] == ok -> complete : (net[s].result[n] == no_target -> none : possible));
        if :: awaiting[n] -> j = awaiting[n] - 1; end_write(j, found) :: else fi
      }
      :: d_step {
        n == INITIATOR && hears(n) && (net[s].idle_close[OWNER] || net[s].plain_close) ->
        printf("the owner's close of session %d arrives\n", s);
        delivered_below = net[s].progress; end_initiator_session((net[s].plain_close -> closed : idle))
      }
      :: d_step {
        n == OWNER && hears(n) && net[s].idle_close[INITIATOR] ->
        printf("the initiator's close of session %d arrives\n", s); end_owner_session(idle)
      }
      :: skip
      fi
    fi;
    d_step { check() }
  }
  od
}

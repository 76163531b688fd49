/*
 * undo.c - watching every rollback, in recovery too, so as to aim cuts at them and count those.
 *
 * The linker sends the core's calls here: see --wrap in rules.mk.
 */
#include "tests/sim/world.h"
#include "txn/private.h"

void __real_tp_family_roll_back(family *self, tp_lsn savepoint);
void __wrap_tp_family_roll_back(family *self, tp_lsn savepoint);

void
__wrap_tp_family_roll_back(family *self, tp_lsn savepoint)
{
    bool has_work = self->last_lsn > savepoint;
    if (has_work)
        tempt_fate(world.recovering ? 2 : 30, 10);
    world.undoing += has_work;
    __real_tp_family_roll_back(self, savepoint);
    world.undoing -= has_work;
}

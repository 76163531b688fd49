/*
 * api.c - the promises of tp.h that one thread can check.
 */
#include "core.h"
#include "tp_host.h"

static void
commit_survives_reopening_and_abort_does_not(const char *dir)
{
    tp_db *db = open_numbers(dir, small_options());
    commit_number(db, 1, 10);
    tp_txn *txn = begin(db);
    put_number(txn, 1, 11);
    OK(tp_abort(txn, &err));
    put_number(begin(db), 2, 20); /* Left open: closing aborts it. */
    OK(tp_close(db, &err));

    db = open_with(dir, small_options());
    CHECK(committed_number(db, 1) == 10);
    CHECK(committed_number(db, 2) == MISSING);
    CHECK(stats(db).recovered_aborts == 0);
    OK(tp_close(db, &err));
}

static void
a_directory_has_one_opener_and_a_process_many_databases(const char *dir)
{
    char other_dir[4096];
    CHECK(snprintf(other_dir, sizeof other_dir, "%s-other", dir) < (int)sizeof other_dir);
    tp_options existing = small_options();
    existing.create = false;
    tp_db *refused = NULL;
    CHECK(tp_open(other_dir, &existing, &refused, NULL) != TP_OK);
    CHECK(refused == NULL && access(other_dir, F_OK) != 0);

    tp_db *db = open_numbers(dir, small_options());
    EXPECT(TP_DENIED, tp_open(dir, NULL, &refused, &err));
    tp_db *other = open_numbers(other_dir, small_options());
    tp_txn *txn = begin(db);
    put_number(txn, 1, 1);
    commit_number(other, 1, 2);
    OK(tp_commit(txn, &err));
    CHECK(committed_number(db, 1) == 1 && committed_number(other, 1) == 2);
    OK(tp_close(other, &err));
    OK(tp_close(db, &err));
}

static void
an_error_fails_its_transaction_but_a_missing_key_does_not(const char *dir)
{
    tp_db *db = open_numbers(dir, small_options());
    tp_txn *txn = begin(db);
    put_number(txn, 1, 1);
    CHECK(get_number(txn, 2) == MISSING && tp_txn_failure(txn) == TP_OK);

    /* With no place for the message, as a caller may. */
    CHECK(tp_insert(txn, "n", tp_value_int(1), tp_value_int(2), NULL) == TP_EXISTS);
    CHECK(tp_txn_failure(txn) == TP_EXISTS);
    tp_value untouched = tp_value_int(77);
    EXPECT(TP_ABORTED, tp_get(txn, "n", tp_value_int(1), 0, &untouched, &err));
    CHECK(untouched.as.integer == 77);
    EXPECT(TP_ABORTED, tp_commit(txn, &err));
    CHECK(committed_number(db, 1) == MISSING);

    txn = begin(db);
    put_number(txn, 1, 1);
    tp_txn_fail(txn, TP_SCRIPT);
    tp_txn_fail(txn, TP_IO);
    CHECK(tp_txn_failure(txn) == TP_SCRIPT);
    EXPECT(TP_ABORTED, tp_commit(txn, &err));

    txn = begin_with(db, (tp_txn_options){.readonly = true});
    EXPECT(TP_INVALID, tp_put(txn, "n", tp_value_int(1), tp_value_int(1), &err));
    OK(tp_abort(txn, &err));
    CHECK(committed_number(db, 1) == MISSING && stats(db).active == 0 && stats(db).locks == 0);
    OK(tp_close(db, &err));
}

static void
a_child_fails_alone_and_commits_only_with_its_parent(const char *dir)
{
    tp_db *db = open_numbers(dir, small_options());
    tp_txn *parent = begin(db);
    put_number(parent, 1, 1);
    tp_txn *child = begin_with(db, (tp_txn_options){.parent = parent});
    CHECK(tp_txn_id(child) == tp_txn_id(parent));
    put_number(child, 1, 2);
    EXPECT(TP_NOTABLE, tp_put(child, "nowhere", tp_value_int(1), tp_value_int(1), &err));
    OK(tp_abort(child, &err));
    CHECK(get_number(parent, 1) == 1);
    OK(tp_commit(parent, &err));

    parent = begin(db);
    child = begin_with(db, (tp_txn_options){.parent = parent});
    put_number(child, 1, 3);
    OK(tp_commit(child, &err));
    CHECK(get_number(parent, 1) == 3);
    put_number(begin_with(db, (tp_txn_options){.parent = parent}), 2, 2);
    EXPECT(TP_INVALID, tp_commit(parent, &err));
    CHECK(committed_number(db, 1) == 1 && committed_number(db, 2) == MISSING);
    OK(tp_close(db, &err));
}

static void
nesting_is_deep_but_bounded(const char *dir)
{
    tp_db *db = open_numbers(dir, small_options());
    tp_txn *outermost = begin(db);
    tp_txn_options options = {.parent = outermost};
    tp_status rc = TP_OK;
    int depth = 0;
    while (rc == TP_OK && depth <= TP_NESTING_MAX) {
        put_number(options.parent, ++depth, 1);
        rc = tp_begin(db, &options, &options.parent, &err);
    }
    EXPECT(TP_LIMIT, rc);
    CHECK(depth >= TP_NESTING_MAX);
    OK(tp_abort(outermost, &err));
    CHECK(verified_records(db, "n") == 0);
    OK(tp_close(db, &err));
}

static void
values_take_the_declared_type(const char *dir)
{
    tp_db *db = open_numbers(dir, small_options());
    create(db, "words", (tp_schema){.key = TP_TEXT, .value = TP_TEXT});
    tp_txn *txn = begin(db);
    OK(tp_put(txn, "n", tp_value_text("-7"), tp_value_bytes("42", 2), &err));
    CHECK(get_number(txn, -7) == 42);
    OK(tp_put(txn, "words", tp_value_int(5), tp_value_double(0.1), &err));
    tp_value value;
    OK(tp_get(txn, "words", tp_value_text("5"), 0, &value, &err));
    CHECK(value.type == TP_TEXT && same(value.as.bytes, "0.1"));
    OK(tp_put(txn, "words", tp_value_bytes(NULL, 0), tp_value_bytes(NULL, 0), &err));
    OK(tp_get(txn, "words", tp_value_text(""), 0, &value, &err));
    CHECK(value.as.bytes.size == 0);

    put_number(txn, 1, INT64_MAX);
    EXPECT(TP_INVALID, tp_incr(txn, "n", tp_value_int(1), NULL, tp_value_int(1), NULL, &err));
    OK(tp_abort(txn, &err));
    OK(tp_close(db, &err));
}

/* The header says that inputs are copied, so a result may be handed straight back. */
static void
a_result_can_be_the_next_argument(const char *dir)
{
    tp_db *db = open_with(dir, small_options());
    create(db, "t", (tp_schema){0});
    static char large[100000];
    memset(large, 'v', sizeof large - 1);
    tp_txn *txn = begin(db);
    OK(tp_put(txn, "t", tp_value_text("a"), tp_value_text(large), &err));
    OK(tp_put(txn, "t", tp_value_text("link"), tp_value_text("a"), &err));

    tp_value value;
    OK(tp_get(txn, "t", tp_value_text("link"), 0, &value, &err));
    OK(tp_get(txn, "t", value, 0, &value, &err));
    OK(tp_put(txn, "t", tp_value_text("b"), value, &err));

    tp_scan_options scan = {.limit = 1};
    tp_rows rows;
    const char *const keys[] = {"a", "b", "link"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        OK(tp_scan(txn, "t", &scan, &rows, &err));
        CHECK(rows.count == 1 && same(rows.items[0].key.as.bytes, keys[i]));
        CHECK(same(rows.items[0].value.as.bytes, i < 2 ? large : "a"));
        scan.after = rows.items[0].position;
    }
    OK(tp_commit(txn, &err));
    OK(tp_close(db, &err));
}

static void
an_index_follows_its_fields(const char *dir)
{
    tp_db *db = open_with(dir, small_options());
    const tp_column columns[] = {{"kind", TP_TEXT}, {"x", TP_INT}};
    create(db, "parts", (tp_schema){.key = TP_INT, .fields = columns, .field_count = 2});
    tp_txn *txn = begin(db);
    OK(tp_index_create(txn, "parts", "by_x", "x", true, &err));
    for (int id = 1; id <= 3; id++) {
        const tp_field fields[] = {{"x", tp_value_int(-id)}, {"kind", tp_value_text("diode")}};
        OK(tp_insert(txn, "parts", tp_value_int(id), tp_value_fields(fields, 2), &err));
    }
    tp_value sum;
    OK(tp_incr(txn, "parts", tp_value_int(2), "x", tp_value_int(100), &sum, &err));
    CHECK(sum.as.integer == 98);

    tp_rows rows;
    OK(tp_scan(txn, "parts", &(tp_scan_options){.index = "by_x"}, &rows, &err));
    CHECK(rows.count == 3 && !rows.more);
    CHECK(rows.items[0].key.as.integer == 3 && rows.items[2].key.as.integer == 2);
    const tp_field *last = rows.items[2].value.as.fields.items;
    CHECK(strcmp(last[0].name, "kind") == 0 && last[1].value.as.integer == 98);

    const tp_field taken = {"x", tp_value_int(98)};
    EXPECT(TP_EXISTS, tp_update(txn, "parts", tp_value_int(1), tp_value_fields(&taken, 1), &err));
    OK(tp_abort(txn, &err));
    OK(tp_close(db, &err));
}

static void
a_position_reaches_one_duplicate(const char *dir)
{
    tp_db *db = open_with(dir, small_options());
    create(db, "d", (tp_schema){.value = TP_INT, .duplicates = true});
    tp_txn *txn = begin(db);
    for (int i = 1; i <= 3; i++)
        OK(tp_put(txn, "d", tp_value_text("k"), tp_value_int(i), &err));
    tp_rows rows;
    OK(tp_scan(txn, "d", &(tp_scan_options){0}, &rows, &err));
    char saved[64];
    tp_bytes second = {saved, rows.items[1].position.size};
    CHECK(rows.count == 3 && second.size <= sizeof saved);
    memcpy(saved, rows.items[1].position.data, second.size);
    OK(tp_commit(txn, &err));

    txn = begin(db);
    OK(tp_put_at(txn, "d", second, tp_value_int(20), &err));
    OK(tp_scan(txn, "d", &(tp_scan_options){0}, &rows, &err));
    CHECK(rows.count == 3 && rows.items[1].value.as.integer == 20);
    uint64_t count = 0;
    OK(tp_delete_at(txn, "d", second, &count, &err));
    CHECK(count == 1);
    OK(tp_delete_at(txn, "d", second, &count, &err));
    CHECK(count == 0);
    OK(tp_scan(txn, "d", &(tp_scan_options){.after = second}, &rows, &err));
    CHECK(rows.count == 1 && rows.items[0].value.as.integer == 3);
    EXPECT(TP_NOTFOUND, tp_put_at(txn, "d", second, tp_value_int(0), &err));
    OK(tp_abort(txn, &err));
    OK(tp_close(db, &err));
}

/*
 * A record type that adds its one byte to the page's first: wrong if applied twice or not at all.
 */
static void
add_redo(void *context, unsigned char *page, tp_bytes data)
{
    (void)context;
    page[0] += *(const unsigned char *)data.data;
}

static void
add_undo(void *context, unsigned char *page, tp_bytes data)
{
    (void)context;
    page[0] -= *(const unsigned char *)data.data;
}

static tp_options
options_with_add(void)
{
    static const tp_record_type add = {"add", add_redo, add_undo, NULL};
    tp_options options = small_options();
    options.record_types = &add;
    options.record_type_count = 1;
    return options;
}

/* Returns the sum. */
static int
add_to_page(tp_txn *txn, unsigned char amount)
{
    const unsigned char *page = NULL;
    OK(tp_lock_acquire(txn, bytes("page:r:1"), TP_WRITE, TP_TIMEOUT_DEFAULT, &err));
    OK(tp_buf_get(txn, "r", 1, &page, &err));
    OK(tp_log_update(txn, "r", 1, "add", (tp_bytes){&amount, 1}, NULL, &err));
    int sum = page[0];
    OK(tp_buf_unpin(txn, "r", 1, &err));
    return sum;
}

static void
add_around_a_checkpoint(const char *dir)
{
    tp_db *db = open_with(dir, options_with_add());
    create(db, "r", (tp_schema){.method = TP_RAW});
    tp_txn *txn = begin(db);
    uint64_t page = 0;
    OK(tp_buf_alloc(txn, "r", &page, &err));
    CHECK(page == 1 && add_to_page(txn, 1) == 1);
    OK(tp_commit(txn, &err));

    txn = begin(db);
    CHECK(add_to_page(txn, 2) == 3);
    OK(tp_abort(txn, &err));

    txn = begin(db);
    CHECK(add_to_page(txn, 4) == 5);
    OK(tp_checkpoint(db, &err));
    CHECK(add_to_page(txn, 8) == 13);
    OK(tp_log_flush(db, 0, NULL, &err));
}

static void
own_records_are_redone_and_undone_exactly_once(const char *dir)
{
    run_and_crash(add_around_a_checkpoint, dir);
    tp_db *db = NULL;
    tp_options without = small_options();
    EXPECT(TP_INVALID, tp_open(dir, &without, &db, &err));
    CHECK(strstr(err.message, "\"add\"") != NULL);

    db = open_with(dir, options_with_add());
    tp_txn *txn = begin(db);
    CHECK(add_to_page(txn, 0) == 1);
    const unsigned char *page = NULL;
    OK(tp_buf_get(txn, "r", 1, &page, &err));
    EXPECT(TP_INVALID, tp_log_update(txn, "r", 1, "subtract", bytes("x"), NULL, &err));
    OK(tp_abort(txn, &err));
    CHECK(stats(db).cache_pinned_pages == 0);
    OK(tp_close(db, &err));
}

/* Nothing since the checkpoint has the type, but the abort that may yet come needs it. */
static void
a_prepared_transaction_keeps_its_record_types_needed(const char *dir)
{
    run_and_crash(add_around_a_checkpoint, dir);
    tp_db *db = open_with(dir, options_with_add());
    tp_txn *txn = begin(db);
    CHECK(add_to_page(txn, 16) == 17);
    OK(tp_prepare(txn, "g", &err));
    OK(tp_close(db, &err));

    tp_options without = small_options();
    EXPECT(TP_INVALID, tp_open(dir, &without, &db, &err));
    db = open_with(dir, options_with_add());
    OK(tp_resolve(db, "g", false, &err));
    txn = begin(db);
    CHECK(add_to_page(txn, 0) == 1);
    OK(tp_commit(txn, &err));
    OK(tp_close(db, &err));

    /* Closed cleanly, the log needs no type. */
    OK(tp_close(open_with(dir, without), &err));
}

static void
a_pinned_page_stays_put_while_the_cache_turns_over(const char *dir)
{
    tp_db *db = open_with(dir, small_options());
    create(db, "r", (tp_schema){.method = TP_RAW});
    tp_txn *txn = begin(db);
    const unsigned char *first = NULL;
    for (int i = 0; i < 400; i++) {
        uint64_t number = 0;
        const unsigned char *page = NULL;
        OK(tp_buf_alloc(txn, "r", &number, &err));
        OK(tp_buf_get(txn, "r", number, &page, &err));
        OK(tp_buf_write(txn, "r", number, 0, bytes(i == 0 ? "first" : "later"), NULL, &err));
        if (i == 0)
            first = page;
        else
            OK(tp_buf_unpin(txn, "r", number, &err));
    }
    OK(tp_cache_resize(db, 8 * TP_CACHE_BYTES_MIN, &err));
    OK(tp_cache_empty(db, &err));
    OK(tp_cache_resize(db, TP_CACHE_BYTES_MIN, &err));
    CHECK(memcmp(first, "first", 5) == 0 && stats(db).cache_pinned_pages == 1);
    OK(tp_commit(txn, &err));
    CHECK(stats(db).cache_pinned_pages == 0);
    OK(tp_close(db, &err));
}

static tp_options
unprotected_options(void)
{
    tp_options options = small_options();
    options.unprotected = true;
    return options;
}

static void
change_unprotected(const char *dir)
{
    commit_number(open_with(dir, unprotected_options()), 1, 0);
}

static void
overflow_the_cache_unprotected(const char *dir)
{
    static const char large[2 * TP_CACHE_BYTES_MIN];
    tp_db *db = open_with(dir, unprotected_options());
    create(db, "t", (tp_schema){0});
    OK(tp_put(begin(db), "t", tp_value_int(1), tp_value_bytes(large, sizeof large), &err));
}

static void
unprotected_work_has_no_log_and_is_refused_after_a_crash(const char *dir)
{
    tp_db *db = open_numbers(dir, unprotected_options());
    uint64_t logged = stats(db).log_bytes;
    tp_txn *txn = begin(db);
    for (int key = 1; key <= 1000; key++)
        put_number(txn, key, key);
    CHECK(stats(db).locks == 0 && stats(db).log_bytes == logged);
    OK(tp_commit(txn, &err));
    OK(tp_close(db, &err));

    /* A change that never left the cache is only lost. */
    run_and_crash(change_unprotected, dir);
    db = open_with(dir, small_options());
    CHECK(verified_records(db, "n") == 1000 && committed_number(db, 1) == 1);
    OK(tp_close(db, &err));

    run_and_crash(overflow_the_cache_unprotected, dir);
    EXPECT(TP_CORRUPT, tp_open(dir, NULL, &db, &err));
}

/* Crash with the control file of the last clean close put back. */
static void
commit_behind_a_stale_control_file(const char *dir)
{
    char path[4096], control[8192];
    CHECK(snprintf(path, sizeof path, "%s/control", dir) < (int)sizeof path);
    FILE *file = fopen(path, "r+b");
    CHECK(file != NULL && fread(control, sizeof control, 1, file) == 1);
    commit_number(open_with(dir, small_options()), 1, 1);
    CHECK(fseek(file, 0, SEEK_SET) == 0 && fwrite(control, sizeof control, 1, file) == 1);
    CHECK(fclose(file) == 0);
}

static void
what_a_stale_control_file_hides_is_recovered_before_unprotected_work(const char *dir)
{
    OK(tp_close(open_numbers(dir, small_options()), &err));
    run_and_crash(commit_behind_a_stale_control_file, dir);
    tp_db *db = open_with(dir, unprotected_options());
    CHECK(committed_number(db, 1) == 1);
    OK(tp_close(db, &err));
}

static void
a_description_outlives_the_abort_of_a_child(const char *dir)
{
    tp_db *db = open_with(dir, small_options());
    create(db, "parts", (tp_schema){.fields = &(tp_column){"kind", TP_TEXT}, .field_count = 1});
    OK(tp_close(db, &err));

    /* A family that has made a table reads definitions of its own, which no cache keeps alive. */
    db = open_with(dir, small_options());
    tp_txn *txn = begin(db);
    tp_table_info first, second;
    OK(tp_create(txn, "other", NULL, false, &err));
    OK(tp_describe(txn, "parts", &first, &err));
    OK(tp_abort(begin_with(db, (tp_txn_options){.parent = txn}), &err));
    OK(tp_describe(txn, "parts", &second, &err));
    CHECK(first.schema.fields == second.schema.fields);
    CHECK(strcmp(first.schema.fields[0].name, "kind") == 0);
    OK(tp_close(db, &err));
}

static void
a_version_does_not_wait_for_a_writer_of_the_whole_table(const char *dir)
{
    tp_options options = small_options();
    options.lock_escalation = 1;
    options.lock_timeout_ms = 10;
    tp_db *db = open_numbers(dir, options);
    put_number(begin(db), 1, 1);
    CHECK(stats(db).lock_escalations == 1);
    char version[TP_TABLE_VERSION_BYTES] = "unset";
    OK(tp_table_version(begin(db), "n", version, &err));
    CHECK(version[0] == '\0');
    OK(tp_close(db, &err));
}

static void
locks_by_hand_are_bounded(const char *dir)
{
    tp_db *db = open_numbers(dir, small_options());
    tp_txn *txn = begin(db);
    for (int i = 0; i <= TP_HAND_LOCKS_MAX; i++) {
        char name[32];
        CHECK(snprintf(name, sizeof name, "name:%d", i) > 0);
        tp_status rc = tp_lock_acquire(txn, bytes(name), TP_READ, TP_TIMEOUT_DEFAULT, &err);
        CHECK(rc == (i < TP_HAND_LOCKS_MAX ? TP_OK : TP_LIMIT));
    }
    CHECK(stats(db).locks == 0);
    OK(tp_close(db, &err));
}

static void
a_gate_past_the_end_is_refused(const char *dir)
{
    tp_db *db = open_numbers(dir, small_options());
    CHECK(tp_gate_wait(db, UINT64_MAX, &err) == TP_INVALID);
    OK(tp_close(db, &err));
}

int
main(int argc, char **argv)
{
    static const test_case cases[] = {
        CASE(commit_survives_reopening_and_abort_does_not),
        CASE(a_directory_has_one_opener_and_a_process_many_databases),
        CASE(an_error_fails_its_transaction_but_a_missing_key_does_not),
        CASE(a_child_fails_alone_and_commits_only_with_its_parent),
        CASE(nesting_is_deep_but_bounded),
        CASE(values_take_the_declared_type),
        CASE(a_result_can_be_the_next_argument),
        CASE(an_index_follows_its_fields),
        CASE(a_position_reaches_one_duplicate),
        CASE(own_records_are_redone_and_undone_exactly_once),
        CASE(a_prepared_transaction_keeps_its_record_types_needed),
        CASE(a_pinned_page_stays_put_while_the_cache_turns_over),
        CASE(what_a_stale_control_file_hides_is_recovered_before_unprotected_work),
        CASE(a_description_outlives_the_abort_of_a_child),
        CASE(a_version_does_not_wait_for_a_writer_of_the_whole_table),
        CASE(locks_by_hand_are_bounded),
        CASE(a_gate_past_the_end_is_refused),
        CASE(unprotected_work_has_no_log_and_is_refused_after_a_crash),
    };
    return run_case(cases, COUNT_OF(cases), argc, argv);
}

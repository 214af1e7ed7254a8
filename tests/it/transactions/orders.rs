//! Where the sink ends, every order has its three lines, though the tables are in no group.

use super::shop::Shop;
use crate::harness::{Fixture, Query, wait_until};

/// With enough orders for each snapshot to take many queries.
fn shop(f: Fixture) -> Shop {
    f.file.set("source.max_rows_per_query = 25");
    Shop::new(f, 200)
}

fn wait_for_more_orders(f: &Fixture) {
    let latest = || f.source.value("SELECT MAX(id) FROM orders").parse::<u32>().unwrap();
    let goal = latest() + 5;
    wait_until("more orders are committed", || latest() >= goal);
}

fn once(shop: Shop) {
    shop.while_ordering(|| {
        let mut loaded = None;
        for _ in 0..3 {
            wait_for_more_orders(&shop.f);
            shop.f.run("run --once");
            let before = std::mem::replace(&mut loaded, shop.whole_orders());
            assert!(loaded > before);
        }
    });
}

#[test]
fn once_ends_with_whole_orders_the_first_load_too() {
    once(shop(Fixture::new()));
}

#[test]
fn once_ends_with_whole_orders_in_sql_server_the_first_load_too() {
    once(shop(Fixture::new().into_sql_server()));
}

#[test]
fn a_stop_at_a_schema_change_leaves_whole_orders() {
    for shop in [Fixture::new(), Fixture::new().into_sql_server()].map(shop) {
        let f = &shop.f;
        shop.while_ordering(|| {
            f.run("run --once");
            let (first, mut service) = (shop.whole_orders(), f.start("run"));
            service.wait_for_log("sink: loading into");
            wait_for_more_orders(f);
            f.source.execute("ALTER TABLE orders ALTER COLUMN v bigint");
            service.wait_for_log("tailrace ddl apply dbo.orders");
            wait_until("the sink has stopped", || f.run("status").stdout.contains("the sink loads no table"));
            service.stop();
            let at_the_change = shop.whole_orders();
            assert!(at_the_change > first);

            // The source publishes the lines of later orders, and the sink must leave them in Kafka.
            wait_for_more_orders(f);
            f.fails("run --once", 3);
            assert_eq!(shop.whole_orders(), at_the_change);
        });
    }
}

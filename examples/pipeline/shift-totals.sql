WITH counts (shift, parts) AS (
    VALUES ('early', 412), ('early', 388), ('late', 405), ('night', 297)
)
SELECT shift, sum(parts) AS parts FROM counts GROUP BY shift ORDER BY shift;

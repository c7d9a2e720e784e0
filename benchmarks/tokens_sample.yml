# Model-written conversations for tokens.py. The last message of each is the answer.
single-turn:
  - - user: Can I return headphones once I have opened the box?
    - assistant: Yes. Opened headphones can be returned within 30 days if all parts are included. The refund reaches your card in about five working days.
  - - system: You sort support tickets. Reply with one of billing, delivery, account or other.
    - user: I was charged twice for my March subscription and would like one payment back.
    - assistant: billing
  - - system: You are a careful programming assistant. Keep answers short.
    - user: How do I read a large CSV file in Python without loading all of it?
    - assistant: |
        Iterate over a reader, which holds one row at a time:
        ```python
        import csv
        with open("orders.csv", newline="") as file:
            for row in csv.DictReader(file):
                print(row["id"], row["total"])
        ```
        With pandas, pass `chunksize=100_000` to `read_csv` and loop over the chunks.
  - - system: |
        Answer from the handbook only.
        [1] Staff earn 25 days of leave a year. Up to five unused days carry over and lapse on 31 March.
        [2] Leave of more than ten days in a row needs a manager's approval four weeks ahead.
        [3] Sick days during leave are given back if a doctor's note arrives within a week.
    - user: I have eight days left in December. How many can I keep?
    - assistant: You can carry over five of the eight, and must use them by 31 March [1]. Take the other three before the year ends.
  - - user: Write a friendly note telling the tenants that the water will be off on Tuesday from nine to noon.
    - assistant: |
        Dear neighbours,

        On Tuesday the water will be off from 9:00 to 12:00 while a plumber replaces the main valve. Please fill a jug or two beforehand, and do not start the washing machine that morning. When the water returns, let the cold tap run for a minute, as it may look cloudy at first.

        Thank you for your patience,
        The building office
multi-turn:
  - - system: You are the assistant of a railway company. Be brief and polite.
    - user: Is there a train from Leeds to York tonight?
    - assistant: Yes, they run about every twenty minutes until 23:10.
    - user: How long does it take?
    - assistant: Between 23 and 35 minutes, depending on the stops.
    - user: Can I bring a bike?
    - assistant: Yes, for free. There are two spaces on each train, and they cannot be reserved.
  - - user: My laptop will not join the office wifi.
    - assistant: Does the network appear in the list, and do other devices connect?
    - user: It appears, and my phone works.
    - assistant: Forget the network on the laptop, then join it again with your current password.
    - user: Now it says the certificate is not trusted.
    - assistant: That often means that the clock is wrong. What date does the laptop show?
    - user: January 2019, oddly.
    - assistant: That is the cause. Switch on automatic date and time, or set it by hand, and join again. If the date resets after a shutdown, the clock battery needs replacing.
  - - system: You are a patient maths tutor. Give hints, never the whole solution.
    - user: I need to solve 3x + 7 = 22.
    - assistant: What could you do to both sides to leave the term with x alone?
    - user: Take away 7, so 3x = 15?
    - assistant: Exactly. Now x is multiplied by 3. Which operation undoes that?
  - - user: Suggest a vegetarian dinner for four.
    - assistant: Try a chickpea and spinach curry with rice. Fry an onion with garlic and ginger, add two tins of chickpeas, a tin of tomatoes and coconut milk, simmer for fifteen minutes, then stir in the spinach.
    - user: One guest cannot eat coconut.
    - assistant: Leave it out and stir in plain yoghurt at the end, off the heat, so that it does not split.
    - user: And a quick dessert?
    - assistant: Slice two mangoes, squeeze a lime over them and add a little mint. It takes five minutes and suits the curry.
tool-using:
  - - system: You help customers of an online shop.
    - user: Where is order 88213?
    - call: {name: track_order, arguments: {order_id: "88213"}}
  - - user: Will I need an umbrella in Lisbon tomorrow?
    - call: {name: get_forecast, arguments: {city: Lisbon, days: 1}}
    - result: {high_c: 17, low_c: 11, rain_chance: 0.8, summary: Showers from midday}
    - assistant: Yes. Showers are expected from midday, with an 80% chance of rain and a high of 17 °C.
  - - system: You manage the user's calendar. Check for clashes before you book.
    - user: Book half an hour with Dana on Thursday afternoon.
    - call: {name: find_free_slots, arguments: {people: [me, dana], day: Thursday, minutes: 30}}
    - result: {slots: ["10:00", "14:30", "16:00"]}
    - call: {name: create_event, arguments: {title: Meeting with Dana, day: Thursday, start: "14:30", minutes: 30}}
    - result: {status: created, event_id: ev_5521}
    - assistant: Done. You meet Dana on Thursday from 14:30 to 15:00.
  - - system: You answer questions about sales by querying the warehouse.
    - user: Which three regions sold the most last quarter?
    - call: {name: run_sql, arguments: {query: "SELECT region, SUM(total) AS sales FROM orders WHERE quarter = 'Q3' GROUP BY 1 ORDER BY 2 DESC LIMIT 3"}}
    - result: {rows: [{region: North, sales: 412300}, {region: West, sales: 388150}, {region: Coast, sales: 251900}]}
    - assistant: North led with 412,300, followed by West with 388,150 and Coast with 251,900.
Chinese:
  - - user: 高铁票可以改签几次？
    - assistant: 每张车票只能改签一次。开车前在网上办理即可，差价多退少补。
  - - system: 你是一家银行的客服，回答要简洁、礼貌。
    - user: 我的信用卡丢了，怎么办？
    - assistant: 请立即在手机银行里挂失，挂失后卡片马上停用。
    - user: 补卡要多久？
    - assistant: 新卡一般五个工作日内寄到您的预留地址，收到后激活即可使用。
  - - system: 只根据资料回答。资料：图书馆周二至周日开放，时间为上午九点到晚上八点，周一闭馆。每位读者最多借十本书，借期三十天，可续借一次。
    - user: 周一能去还书吗？最多能借几本？
    - assistant: 周一闭馆，资料中没有提到当天能否还书。每位读者最多可以借十本。
  - - user: 帮我查一下快递到哪了，单号是 SF1029。
    - call: {name: track_parcel, arguments: {number: SF1029}}
    - result: {status: 运输中, location: 杭州转运中心, eta: 明天下午}
    - assistant: 您的快递已到杭州转运中心，预计明天下午送达。

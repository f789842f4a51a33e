print("kept from format 1")
